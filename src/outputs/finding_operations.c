#include "outputs/finding_operations.h"

#include "outputs/json_writer.h"
#include "outputs/text.h"

/* In percent. */
#define NEARLY_ALL 90
#define MOST 51
#define NAMES_SHOWN 2
#define LISTED_COLUMNS 40

/* What comes from outside the request hits whichever is under way, and that one is not to blame. */
const char *finding_operation(const struct finding *finding)
{
    enum cause cause = finding->blame.cause;
    bool is_own_doing = cause == CAUSE_APP_WORK || cause == CAUSE_APP_SLEEP ||
                        cause == CAUSE_UPSTREAM || cause == CAUSE_PAGE_FAULT ||
                        cause == CAUSE_UNKNOWN;
    return is_own_doing && leaders_holding(&finding->operations, MOST) == 1
               ? finding->operations.each[0].name
               : NULL;
}

static void put_name(struct buffer *out, const char *name)
{
    buffer_puts(out, shorten_operation(name, OPERATION_IN_TEXT).text);
}

static bool is_one(const struct leaders *leaders)
{
    return leaders_holding(leaders, NEARLY_ALL) == 1;
}

bool finding_put_worker(struct buffer *out, const struct finding *finding)
{
    if (finding->blame.cause != CAUSE_APP_WORK || !is_one(&finding->operations))
        return false;
    put_name(out, finding_operation(finding));
    if (finding->from.ip_version)
        buffer_printf(out, " from %s", endpoint_name(&finding->from).text);
    buffer_puts(out, " ran");
    if (finding->blame.reason == REASON_SYSCALL)
        buffer_puts(out, " in the kernel");
    /* With no stack to print, a span or a system call is all that says where. */
    const struct blame *blame = &finding->blame;
    if (!blame->stack && blame->culprit.name &&
        (!blame->culprit.pid || blame->reason == REASON_SYSCALL))
        buffer_printf(out, " (%s)", blame->culprit.name);
    return true;
}

void finding_put_during(struct buffer *out, const struct finding *finding)
{
    const char *operation = finding_operation(finding);
    if (!operation)
        return;
    buffer_puts(out, is_one(&finding->operations) ? "during " : "mostly during ");
    put_name(out, operation);
    buffer_puts(out, ", ");
}

void finding_put_names(struct buffer *out, const struct leaders *leaders)
{
    size_t count = leaders_holding(leaders, NEARLY_ALL);
    bool are_all = count && count <= NAMES_SHOWN;
    count = are_all ? count : leaders_holding(leaders, MOST);
    if (!count || count > NAMES_SHOWN)
        return;
    for (size_t i = 0; i < count; i++) {
        buffer_puts(out, i ? " and " : are_all ? " (" : " (mostly ");
        buffer_puts(out, shorten_operation(leaders->each[i].name, LISTED_COLUMNS).text);
    }
    buffer_puts(out, ")");
}

void finding_operations_json(struct buffer *out, const struct finding *finding)
{
    json_string(out, "operation", finding_operation(finding));
    json_string(out, "holder_operation", finding->blame.holder_operation);
    json_open(out, "blocked_operations", "[");
    for (size_t i = 0; i < LEADERS_MAX && finding->blocked.each[i].weight; i++)
        json_string(out, NULL, finding->blocked.each[i].name);
    buffer_puts(out, "]");
}

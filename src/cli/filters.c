#include "cli/filters.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/endpoints.h"

static void remember(struct criteria *criteria, const char *option, const char *value)
{
    size_t length = strlen(criteria->text);
    snprintf(criteria->text + length, sizeof(criteria->text) - length, "%s--%s %s",
             length ? " " : "", option, value);
}

static int set_moment(struct criteria *criteria, struct moment *moment, const char *option,
                      const char *text, struct error *err)
{
    const struct moment *from = &criteria->from, *to = &criteria->to;
    int code = moment_parse(text, moment, err);
    if (code)
        return code;
    if (criteria->at.kind && (from->kind || to->kind))
        return fail(err, -EINVAL, "give either --at, or --from and --to");
    /* Times of day may lie either side of midnight. */
    if (from->kind == to->kind && from->kind != MOMENT_NONE && from->kind != MOMENT_TIME_OF_DAY &&
        from->ns >= to->ns)
        return fail(err, -EINVAL, "--to must be later than --from");
    remember(criteria, option, text);
    return 0;
}

int option_from(const char *text, void *criteria, struct error *err)
{
    return set_moment(criteria, &((struct criteria *)criteria)->from, "from", text, err);
}

int option_to(const char *text, void *criteria, struct error *err)
{
    return set_moment(criteria, &((struct criteria *)criteria)->to, "to", text, err);
}

int option_at(const char *text, void *criteria, struct error *err)
{
    return set_moment(criteria, &((struct criteria *)criteria)->at, "at", text, err);
}

static int check_room(size_t count, struct error *err)
{
    return count < FILTER_CHOICES_MAX ? 0
                                      : fail(err, -E2BIG, "give at most %d", FILTER_CHOICES_MAX);
}

int option_flow(const char *text, void *target, struct error *err)
{
    struct criteria *criteria = target;
    struct flow_pattern pattern = {0};
    char copy[128];
    bool fits = snprintf(copy, sizeof(copy), "%s", text) < (int)sizeof(copy);
    char *comma = strchr(copy, ',');
    if (comma)
        *comma = '\0';
    if (!fits || !parse_endpoint(copy, &pattern.ends[0]) ||
        (comma && !parse_endpoint(comma + 1, &pattern.ends[1])))
        return fail(err, -EINVAL,
                    "'%s' is not a flow; write one end or two, like 6379, 10.0.0.2, [::1]:80 or "
                    "10.0.0.1:41000,10.0.0.2:80",
                    text);
    int code = check_room(criteria->flow_count, err);
    if (code)
        return code;
    criteria->flows[criteria->flow_count++] = pattern;
    remember(criteria, "flow", text);
    return 0;
}

int option_of_pid(const char *text, void *target, struct error *err)
{
    struct criteria *criteria = target;
    int64_t pid = 0;
    bool is_pid = parse_count(text, &pid, err) == 0 && pid > 0 && pid <= UINT32_MAX;
    int code = is_pid ? check_room(criteria->pid_count, err)
                      : fail(err, -EINVAL, "'%s' is not a process id", text);
    if (code)
        return code;
    criteria->pids[criteria->pid_count++] = (uint32_t)pid;
    remember(criteria, "pid", text);
    return 0;
}

int option_service(const char *text, void *target, struct error *err)
{
    struct criteria *criteria = target;
    int code = check_room(criteria->service_count, err);
    if (code)
        return code;
    criteria->services[criteria->service_count++] = text;
    remember(criteria, "service", text);
    return 0;
}

static int add_operation(struct criteria *criteria, const char *text, bool ignores,
                         struct error *err)
{
    struct name_choices *choices = &criteria->operations;
    if (!text[0])
        return fail(err, -EINVAL, "name an operation, as the summary's table has it");
    if (choices->count == NAME_CHOICES_MAX)
        return fail(err, -E2BIG, "name at most %d operations", NAME_CHOICES_MAX);
    choices->each[choices->count++] = (struct name_choice){text, ignores};
    remember(criteria, ignores ? "ignore" : "operation", text);
    return 0;
}

int option_operation(const char *text, void *target, struct error *err)
{
    return add_operation(target, text, false, err);
}

int option_ignore(const char *text, void *target, struct error *err)
{
    return add_operation(target, text, true, err);
}

/* Returns whether `text` begins with exactly that many bytes in hexadecimal. */
static bool parse_id(const char *text, uint8_t *id, size_t size)
{
    if (strspn(text, "0123456789abcdefABCDEF") != 2 * size)
        return false;
    for (size_t i = 0; i < size; i++)
        id[i] = (uint8_t)strtoul((const char[]){text[2 * i], text[2 * i + 1], '\0'}, NULL, 16);
    return true;
}

int option_trace_id(const char *text, void *target, struct error *err)
{
    struct criteria *criteria = target;
    struct trace_context trace = {0};
    /* A traceparent is VERSION-TRACE-SPAN-FLAGS, perhaps after its header's name. */
    const char *dash = strchr(text, '-'), *id = dash ? dash + 1 : text;
    const char *end = id + strcspn(id, "-");
    if (!parse_id(id, trace.trace_id, sizeof(trace.trace_id)) || !trace_context_is_set(&trace) ||
        (size_t)(end - id) != 2 * sizeof(trace.trace_id) ||
        (dash && (!*end || !parse_id(end + 1, trace.span_id, sizeof(trace.span_id)))))
        return fail(
            err, -EINVAL,
            "'%.80s' is not a trace id; give its 32 hexadecimal digits, or a whole traceparent",
            text);
    if (trace_context_is_set(&criteria->trace))
        return fail(err, -EINVAL, "give one trace id at a time");
    criteria->trace = trace;
    remember(criteria, "trace-id", trace_context_text(&trace).trace_id);
    return 0;
}

/* Sets the bit of each name in a list with commas. */
static int parse_names(const char *text, const char *(*name_of)(unsigned), unsigned count,
                       uint32_t *bits, struct error *err)
{
    for (size_t length;; text += length + 1) {
        length = strcspn(text, ",");
        unsigned found = 0;
        while (found < count && edit_distance(text, length, name_of(found)) != 0)
            found++;
        if (found == count) {
            char known[400] = "";
            for (unsigned i = 0; i < count; i++)
                snprintf(known + strlen(known), sizeof(known) - strlen(known), "%s%s",
                         i ? ", " : "", name_of(i));
            return fail(err, -EINVAL, "'%.*s' is not one of %s", (int)min_size(length, 64), text,
                        known);
        }
        *bits |= 1U << found;
        if (!text[length])
            return 0;
    }
}

static const char *name_of_cause(unsigned cause)
{
    return cause_info(cause)->name;
}

static const char *name_of_kind(unsigned kind)
{
    return kind_info(kind)->name;
}

int option_cause(const char *text, void *target, struct error *err)
{
    struct criteria *criteria = target;
    remember(criteria, "cause", text);
    return parse_names(text, name_of_cause, CAUSE_COUNT, &criteria->causes, err);
}

int option_kind(const char *text, void *target, struct error *err)
{
    struct criteria *criteria = target;
    remember(criteria, "kind", text);
    return parse_names(text, name_of_kind, KIND_COUNT, &criteria->kinds, err);
}

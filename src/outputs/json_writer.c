#include "outputs/json_writer.h"

#include <inttypes.h>

#include "outputs/text.h"

/* Adds the comma, unless this is the first in its object or array. */
static void separate(struct buffer *out)
{
    uint8_t last = out->size ? out->data[out->size - 1] : '{';
    if (last != '{' && last != '[' && last != '\n')
        put_word(out, ",");
}

void json_key(struct buffer *out, const char *name)
{
    separate(out);
    if (!name)
        return;
    put_json(out, name);
    put_word(out, ":");
}

void json_open(struct buffer *out, const char *name, const char *bracket)
{
    json_key(out, name);
    put_word(out, bracket);
}

void json_number_or_null(struct buffer *out, const char *name, int64_t value, bool known)
{
    json_key(out, name);
    if (known)
        buffer_decimal(out, value);
    else
        put_word(out, "null");
}

void json_number(struct buffer *out, const char *name, int64_t value)
{
    json_number_or_null(out, name, value, true);
}

void json_count(struct buffer *out, const char *name, uint64_t value)
{
    if (value <= INT64_MAX) {
        json_number(out, name, (int64_t)value);
    } else {
        json_key(out, name);
        buffer_printf(out, "%" PRIu64, value);
    }
}

void json_real(struct buffer *out, const char *name, double value)
{
    json_key(out, name);
    buffer_printf(out, "%.6g", value);
}

void json_decimal_or_null(struct buffer *out, const char *name, double value, int digits,
                          bool known)
{
    json_open(out, name, known ? "" : "null");
    if (known)
        buffer_printf(out, "%.*f", digits, value);
}

void json_string(struct buffer *out, const char *name, const char *value)
{
    json_key(out, name);
    put_json(out, value);
}

void json_boolean(struct buffer *out, const char *name, bool value)
{
    json_key(out, name);
    if (value)
        put_word(out, "true");
    else
        put_word(out, "false");
}

void json_boolean_or_null(struct buffer *out, const char *name, bool value, bool known)
{
    json_open(out, name, !known ? "null" : value ? "true" : "false");
}

void json_text(struct buffer *out, const char *name, const char *value)
{
    json_string(out, name, value && value[0] ? value : NULL);
}

void json_statistics(struct buffer *out, const struct histogram *times)
{
    bool any = times->count > 0;
    json_number_or_null(out, "min", times->min, any);
    json_number_or_null(out, "mean", histogram_mean(times), any);
    json_number_or_null(out, "p50", histogram_percentile(times, 50), any);
    json_number_or_null(out, "p90", histogram_percentile(times, 90), any);
    json_number_or_null(out, "p99", histogram_percentile(times, 99), any);
    json_number_or_null(out, "p999", histogram_percentile(times, 99.9), any);
    json_number_or_null(out, "max", times->max, any);
}

void json_request(struct buffer *out, const struct message *message)
{
    const struct operation *operation = &message->operation;
    struct trace_text ids = trace_context_text(&operation->trace);
    json_string(out, "protocol", protocol_name(operation->protocol));
    json_string(out, "operation", operation->name);
    json_string(out, "status", operation->status);
    json_boolean(out, "failed", operation->flags & OPERATION_FAILED);
    json_string(out, "role", role_name(operation->flags));
    json_text(out, "trace_id", ids.trace_id);
    json_text(out, "span_id", ids.span_id);
    json_number_or_null(out, "parent", (int64_t)message->parent, message->parent);
}

void json_stage(struct buffer *out, const struct stage *stage)
{
    json_string(out, "name", stage_name(stage).text);
    json_string(out, "side", side_info(stage->side)->name);
    if (stage->flags & STAGE_RELATIVE)
        json_boolean(out, "relative", true);
}

void json_blame(struct buffer *out, const struct blame *blame)
{
    struct culprit_text culprit;
    json_string(out, "side", side_info(blame->side)->name);
    json_string(out, "stage", stage_name(&blame->stage).text);
    json_string(out, "cause", cause_info(blame->cause)->name);
    json_string(out, "culprit", culprit_text(blame, &culprit));
}

void json_detail(struct buffer *out, enum reason reason, const char *stack)
{
    json_string(out, "reason", reason_info(reason)->name);
    json_open(out, "stack", stack && *stack ? "[" : "null");
    if (!stack || !*stack)
        return;
    for (struct frame_text frame; next_frame(&stack, &frame);)
        json_string(out, NULL, frame.text);
    put_word(out, "]");
}

static void count_or_null(struct buffer *out, const char *name, uint64_t count)
{
    json_number_or_null(out, name, (int64_t)count, count);
}

void json_holder(struct buffer *out, const struct lock_holder *holder, uint64_t number)
{
    struct culprit_text culprit;
    json_open(out, "holder", holder->tid ? "{" : "null");
    if (!holder->tid)
        return;
    count_or_null(out, "pid", holder->pid);
    json_count(out, "tid", holder->tid);
    json_text(out, "comm", holder->comm);
    count_or_null(out, "number", number);
    json_string(out, "cause", cause_info(holder->cause)->name);
    json_string(out, "culprit",
                culprit_text(&(struct blame){.culprit = holder->culprit}, &culprit));
    json_detail(out, holder->reason, holder->stack);
    put_word(out, "}");
}

void json_waits(struct buffer *out, const struct blame *blame)
{
    json_detail(out, blame->reason, blame->stack);
    count_or_null(out, "behind", blame->behind);
    count_or_null(out, "workers", blame->workers);
    json_holder(out, &blame->holder, blame->holder_number);
}

void json_chain(struct buffer *out, const struct verdict *verdict)
{
    const struct root *root = &verdict->root;
    json_waits(out, &verdict->main);
    json_open(out, "root", root->is_known ? "{" : "null");
    if (root->is_known) {
        json_string(out, "service", root->service);
        count_or_null(out, "number", root->number);
        json_string(out, "operation", root->blame.operation);
        json_blame(out, &root->blame);
        json_boolean(out, "inherited", root->blame.inherited);
        json_waits(out, &root->blame);
        put_word(out, "}");
    }
    json_boolean(out, "chain_broken", verdict->chain_is_broken);
}

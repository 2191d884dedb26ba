#include "outputs/csv.h"

#include <inttypes.h>

#include "outputs/text.h"

void csv_header(struct buffer *out)
{
    put_word(out, "number,kind,time,start_ns,total_ns,pid,tid,service,local,remote,bytes,"
                  "reply_bytes,link,outcome,");
    for (size_t side = 0; side < SIDE_COUNT; side++)
        buffer_printf(out, "%s_ns,", side_info(side)->name);
    put_word(
        out,
        "stages,side,stage,cause,culprit,excess_ns,explained_ns,episode,id,"
        "reason,stack,inherited,behind,workers,holder_pid,holder_tid,holder_comm,holder_number,"
        "root_service,root_number,root_cause,root_reason,root_culprit,chain_broken,"
        "protocol,operation,status,failed,role,trace_id,span_id,parent\n");
}

/* For words of our own, which need no quoting. */
static void word(struct buffer *out, const char *text)
{
    put_word(out, text ? text : "");
    put_word(out, ",");
}

static void foreign_text(struct buffer *out, const char *text)
{
    put_csv(out, text);
    put_word(out, ",");
}

static void number(struct buffer *out, int64_t value, bool known)
{
    if (known)
        buffer_decimal(out, value);
    put_word(out, ",");
}

static void stage_cells(struct buffer *out, const struct message *message)
{
    int64_t side_ns[SIDE_COUNT] = {0};
    bool seen[SIDE_COUNT] = {false};
    for (size_t i = 0; i < message->stage_count; i++) {
        side_ns[message->stages[i].side] += message->stages[i].ns;
        seen[message->stages[i].side] = true;
    }
    for (size_t side = 0; side < SIDE_COUNT; side++)
        number(out, side_ns[side], seen[side]);
    for (size_t i = 0; i < message->stage_count; i++) {
        const struct stage *stage = &message->stages[i];
        if (i)
            put_word(out, " ");
        put_word(out, side_info(stage->side)->name);
        put_word(out, ":");
        put_word(out, stage_name(stage).text);
        put_word(out, "=");
        buffer_decimal(out, stage->ns);
    }
    put_word(out, ",");
}

static void verdict_cells(struct buffer *out, const struct verdict *verdict)
{
    if (!verdict) {
        put_word(out, ",,,,,,");
        return;
    }
    struct culprit_text culprit;
    word(out, side_info(verdict->main.side)->name);
    word(out, stage_name(&verdict->main.stage).text);
    word(out, cause_info(verdict->main.cause)->name);
    foreign_text(out, culprit_text(&verdict->main, &culprit));
    number(out, verdict->excess_ns, true);
    number(out, verdict->main.explained_ns, true);
    buffer_decimal(out, (int64_t)verdict->episode);
}

static void count(struct buffer *out, uint64_t value)
{
    number(out, (int64_t)value, value);
}

static void chain_cells(struct buffer *out, const struct verdict *verdict)
{
    if (!verdict) {
        put_word(out, ",,,,,,,,,,,,,,");
        return;
    }
    const struct blame *blame = &verdict->main, *root = &verdict->root.blame;
    struct buffer stack = {0};
    put_stack(&stack, blame->stack, SIZE_MAX);
    buffer_add(&stack, "", 1);
    word(out, reason_info(blame->reason)->name);
    foreign_text(out, stack.failed ? NULL : (const char *)stack.data);
    out->failed |= stack.failed;
    buffer_free(&stack);
    word(out, blame->inherited ? "true" : "false");
    count(out, blame->behind);
    count(out, blame->workers);
    count(out, blame->holder.pid);
    count(out, blame->holder.tid);
    foreign_text(out, blame->holder.comm);
    count(out, blame->holder_number);
    foreign_text(out, verdict->root.service);
    count(out, verdict->root.number);
    word(out, verdict->root.is_known ? cause_info(root->cause)->name : NULL);
    word(out, reason_info(root->reason)->name);
    foreign_text(out, culprit_text(root, &(struct culprit_text){""}));
    put_word(out, verdict->chain_is_broken ? "true" : "false");
}

static void request_cells(struct buffer *out, const struct message *message)
{
    const struct operation *operation = &message->operation;
    struct trace_text ids = trace_context_text(&operation->trace);
    word(out, protocol_name(operation->protocol));
    foreign_text(out, operation->name);
    foreign_text(out, operation->status);
    word(out, (operation->flags & OPERATION_FAILED) ? "true" : "false");
    word(out, role_name(operation->flags));
    word(out, ids.trace_id);
    word(out, ids.span_id);
    if (message->parent)
        buffer_decimal(out, (int64_t)message->parent);
}

void csv_message(struct buffer *out, const struct judged *judged, const struct summary *summary)
{
    const struct message *message = judged->message;
    const struct origin *origin = &message->origin;
    number(out, (int64_t)judged->number, true);
    word(out, kind_info(origin->kind)->name);
    word(out, summary->has_clock
                  ? format_wall_time(message->start_ns + summary->realtime_offset_ns).text
                  : NULL);
    number(out, message->start_ns, true);
    number(out, message->total_ns, message_has_total(message));
    number(out, origin->pid, origin->pid);
    number(out, origin->tid, origin->tid);
    foreign_text(out, origin->service);
    word(out, endpoint_name(&origin->flow.local).text);
    word(out, endpoint_name(&origin->flow.remote).text);
    number(out, (int64_t)message->bytes, true);
    number(out, (int64_t)message->reply_bytes, true);
    word(out, link_name(message->link));
    word(out, outcome_name(message->outcome));
    stage_cells(out, message);
    verdict_cells(out, judged->verdict);
    put_word(out, ",");
    if (message->flags & MESSAGE_HAS_ID)
        buffer_printf(out, "%" PRIu64, message->id);
    put_word(out, ",");
    chain_cells(out, judged->verdict);
    put_word(out, ",");
    request_cells(out, message);
    put_word(out, "\n");
}

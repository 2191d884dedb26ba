#include "outputs/line.h"

#include <inttypes.h>
#include <stdio.h>

#include "outputs/text.h"

static struct label format_amount(int64_t ns, int64_t counter_hz)
{
    if (!counter_hz)
        return format_duration(ns);
    struct label label;
    snprintf(label.text, sizeof(label.text), "%.0f cycles", (double)ns * (double)counter_hz / 1e9);
    return label;
}

static void put_cause(struct buffer *out, const struct blame *blame)
{
    struct culprit_text storage;
    const char *culprit = culprit_text(blame, &storage);
    if (blame->cause == CAUSE_UNKNOWN)
        buffer_puts(out, "cause ");
    buffer_puts(out, cause_info(blame->cause)->name);
    if (blame->culprit_unrecorded) {
        buffer_puts(out, " (culprit not recorded)");
    } else if (culprit) {
        buffer_puts(out, blame->cause == CAUSE_PREEMPTED ? " by " : ": ");
        put_plain(out, culprit);
        buffer_puts(out, blame->has_accomplices ? " and others" : "");
    }
    if (blame->reason && blame->reason != REASON_USER)
        buffer_printf(out, " (%s)", reason_info(blame->reason)->name);
}

struct label line_all(uint32_t count)
{
    struct label label = {"both"};
    if (count != 2)
        snprintf(label.text, sizeof(label.text), "all %u", (unsigned)count);
    return label;
}

void line_holder(struct buffer *out, enum reason waited, const struct lock_holder *holder,
                 uint64_t number)
{
    buffer_puts(out, waited == REASON_CHILD     ? "the child was "
                     : waited == REASON_CHANNEL ? "kept waiting by "
                     : waited == REASON_PIPE    ? "the other end was "
                                                : "held by ");
    put_plain(out, holder->comm && holder->comm[0] ? holder->comm : "a task");
    if (holder->tid == holder->pid)
        buffer_printf(out, " (pid %u)", (unsigned)holder->pid);
    else
        buffer_printf(out, " (thread %u)", (unsigned)holder->tid);
    if (number)
        buffer_printf(out, " for #%" PRIu64, number);
    if (holder->cause == CAUSE_UNKNOWN)
        return;
    buffer_puts(out, " during ");
    put_cause(out, &(struct blame){.cause = holder->cause,
                                   .reason = holder->reason,
                                   .culprit.name = holder->culprit.name});
}

static void put_waits(struct buffer *out, const struct blame *blame)
{
    if (blame->workers)
        buffer_printf(out, "; %s workers were busy", line_all(blame->workers).text);
    if (blame->holder.tid) {
        buffer_puts(out, "; ");
        line_holder(out, blame->reason, &blame->holder, blame->holder_number);
    }
}

static void put_name(struct buffer *out, const char *operation)
{
    if (!operation)
        return;
    buffer_puts(out, " (");
    put_plain(out, shorten_operation(operation, OPERATION_IN_TEXT).text);
    buffer_puts(out, ")");
}

static void put_root(struct buffer *out, const struct root *root)
{
    buffer_puts(out, "; root at ");
    put_plain(out, root->service ? root->service : "a later tier");
    if (root->number)
        buffer_printf(out, ", #%" PRIu64, root->number);
    if (root->blame.behind)
        buffer_printf(out, " behind #%" PRIu64, root->blame.behind);
    put_name(out, root->blame.operation);
    buffer_puts(out, ": ");
    put_cause(out, &root->blame);
    put_waits(out, &root->blame);
}

static void put_stage(struct buffer *out, const char *lead, const struct stage *stage)
{
    if (stage->first != STAGE_UNKNOWN || stage->last != STAGE_UNKNOWN)
        buffer_printf(out, "%s %s", lead, stage_name(stage).text);
}

static void put_blame(struct buffer *out, const struct blame *blame, int64_t excess_ns,
                      int64_t counter_hz)
{
    buffer_printf(out, "+%s %s: ", format_amount(excess_ns, counter_hz).text,
                  side_info(blame->side)->where);
    put_cause(out, blame);
    if (blame->cause == CAUSE_PATH_DELAY && !blame->estimated) {
        buffer_printf(out, "; %s", cause_info(blame->cause)->meaning);
        return;
    }
    if (blame->cause != CAUSE_UNKNOWN)
        buffer_printf(out, " for %s%s", blame->estimated ? "about " : "",
                      format_amount(blame->explained_ns, counter_hz).text);
    if (blame->cpu >= 0)
        buffer_printf(out, " on CPU %d", (int)blame->cpu);
    put_stage(out, ", in", &blame->stage);
}

void line_verdict(struct buffer *out, const struct verdict *verdict, int64_t counter_hz)
{
    if (verdict->main.inherited) {
        buffer_printf(out, "+%s queued behind a stall %s",
                      format_amount(verdict->excess_ns, counter_hz).text,
                      side_info(verdict->main.side)->where);
        if (verdict->main.behind)
            buffer_printf(out, ", #%" PRIu64, verdict->main.behind);
        put_name(out, verdict->main.operation);
        buffer_puts(out, ": ");
        put_cause(out, &verdict->main);
    } else {
        put_blame(out, &verdict->main, verdict->excess_ns, counter_hz);
        for (size_t i = 0; i < verdict->other_count; i++) {
            buffer_puts(out, "; of that, ");
            put_blame(out, &verdict->others[i], verdict->others[i].stage.ns, counter_hz);
        }
    }
    put_waits(out, &verdict->main);
    if (verdict->root.is_known)
        put_root(out, &verdict->root);
    if (verdict->chain_is_broken)
        buffer_puts(out, "; the chain breaks there");
}

static void start_line(const struct terminal *terminal, enum ink ink, uint64_t number,
                       const char *time, int64_t counter_hz)
{
    terminal_ink(terminal, ink);
    buffer_printf(terminal->out, "#%-7" PRIu64 " ", number);
    terminal_cell(terminal, time, counter_hz ? 16 : 9);
}

static void end_line(const struct terminal *terminal)
{
    terminal_ink(terminal, INK_PLAIN);
    buffer_puts(terminal->out, "\n");
}

static void put_operation(struct buffer *out, const struct operation *operation)
{
    if (!operation->name)
        return;
    buffer_puts(out, "  ");
    put_plain(out, shorten_operation(operation->name, OPERATION_IN_TEXT).text);
    if (operation->flags & OPERATION_WAITS)
        buffer_puts(out, " (waits by design)");
    if (operation->flags & OPERATION_FAILED) {
        buffer_puts(out, operation->status ? " (failed: " : " (failed");
        put_plain(out, operation->status ? operation->status : "");
        buffer_puts(out, ")");
    }
}

void line_message(const struct terminal *terminal, uint64_t number, int64_t total_ns,
                  const struct operation *operation, const struct verdict *verdict,
                  int64_t counter_hz)
{
    start_line(terminal, verdict ? INK_BAD : INK_GOOD, number,
               format_amount(total_ns, counter_hz).text, counter_hz);
    buffer_puts(terminal->out, verdict ? "  ✗" : "  ✓");
    put_operation(terminal->out, operation);
    buffer_puts(terminal->out, verdict ? "  " : "");
    if (verdict)
        line_verdict(terminal->out, verdict, counter_hz);
    end_line(terminal);
}

void line_judged(const struct terminal *terminal, const struct judged *judged, int64_t counter_hz)
{
    const struct message *message = judged->message;
    bool has_total = message_has_total(message);
    if (has_total && !message_is_guessed(message)) {
        line_message(terminal, judged->number, message->total_ns, &message->operation,
                     judged->verdict, counter_hz);
        return;
    }
    start_line(terminal, INK_PLAIN, judged->number,
               has_total ? format_amount(message->total_ns, counter_hz).text : "-", counter_hz);
    buffer_puts(terminal->out, has_total ? "  ?  guessed pairing" : "  ?  one stamp, so no time");
    put_operation(terminal->out, &message->operation);
    end_line(terminal);
}

void line_in_trace(const struct terminal *terminal, const struct judged *judged)
{
    const struct message *message = judged->message;
    start_line(terminal, INK_PLAIN, judged->number,
               message_has_total(message) ? format_duration(message->total_ns).text : "-", 0);
    buffer_printf(terminal->out, "  %s  %s ", judged->verdict ? "✗" : "✓",
                  kind_info(message->origin.kind)->name);
    put_plain(terminal->out, message->origin.service ? message->origin.service : "");
    put_operation(terminal->out, &message->operation);
    if (judged->verdict)
        buffer_printf(terminal->out, "  %s", cause_info(judged->verdict->main.cause)->name);
    end_line(terminal);
}

void line_packet(const struct terminal *terminal, const struct packet *packet)
{
    struct buffer *out = terminal->out;
    const struct flow *flow = &packet->flow;
    buffer_printf(out, "packet %" PRIu64 " %s skb=0x%" PRIx64 " mark=0x%x %s %s > %s",
                  packet->number, packet->is_outbound ? "tx" : "rx", packet->skb,
                  (unsigned)packet->mark, transport_name(flow->transport),
                  endpoint_name(packet->is_outbound ? &flow->local : &flow->remote).text,
                  endpoint_name(packet->is_outbound ? &flow->remote : &flow->local).text);
    if (flow->transport == TRANSPORT_TCP)
        buffer_printf(out, " seq=%u", (unsigned)packet->sequence);
    buffer_printf(out, " bytes=%u", (unsigned)packet->bytes);
    for (size_t i = 0; i < packet->hook_count; i++)
        buffer_printf(out, " %s=%" PRId64, packet->hooks[i].name, packet->hooks[i].time_ns);
    if (packet->request_number)
        buffer_printf(out, " answers=%" PRIu64 " request_skb=0x%" PRIx64, packet->request_number,
                      packet->request_skb);
    buffer_puts(out, "\n");
}

void line_shift(struct buffer *out, const struct shift *shift, int64_t origin_ns)
{
    buffer_printf(out, "at %s the median %s from %s to %s, %s",
                  format_duration(max_i64(shift->start_ns - origin_ns, 0)).text,
                  shift->after_ns > shift->before_ns ? "rose" : "fell",
                  format_duration(shift->before_ns).text, format_duration(shift->after_ns).text,
                  side_info(shift->blame.side)->where);
    if (shift->blame.side != SIDE_NETWORK && shift->blame.side != SIDE_REMOTE)
        put_stage(out, " in", &shift->blame.stage);
    buffer_puts(out, ": ");
    put_cause(out, &shift->blame);
}

#include "outputs/findings.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/names.h"
#include "outputs/finding_operations.h"
#include "outputs/json_writer.h"
#include "outputs/line.h"
#include "outputs/next_step.h"
#include "outputs/text.h"

#define FINDINGS_SHOWN 5
#define FRAMES_IN_TEXT 3
#define FRAMES_SHOWN 7
#define INDENT "       "

/* What was done, around the culprit's name. The first match wins; REASON_NONE matches any. */
static const struct deed {
    enum cause cause;
    enum reason reason;
    const char *before, *after;
} deeds[] = {
    {CAUSE_APP_WORK, REASON_SYSCALL, "", " ran in the kernel"},
    {CAUSE_APP_WORK, REASON_NONE, "", " ran"},
    {CAUSE_APP_SLEEP, REASON_DISK, "", " waited for the disk,"},
    {CAUSE_APP_SLEEP, REASON_SLEEP_TIMER, "", " slept on a timer"},
    {CAUSE_APP_SLEEP, REASON_PIPE, "", " waited on a pipe"},
    {CAUSE_APP_SLEEP, REASON_CHILD, "", " waited for a child process,"},
    {CAUSE_APP_SLEEP, REASON_NONE, "", " slept"},
    {CAUSE_UPSTREAM, REASON_NONE, "the program waited on ", ""},
    {CAUSE_PREEMPTED, REASON_NONE, "", " had the CPU"},
    {CAUSE_PAGE_FAULT, REASON_MAJOR, "pages of ", " were read from the disk"},
    {CAUSE_PAGE_FAULT, REASON_COPY, "shared pages of ", " were copied"},
    {CAUSE_MEMORY_PRESSURE, REASON_LIMIT, "the memory limit of ", " stalled the thread"},
};

static const char *noun(const struct summary *summary, uint64_t count)
{
    enum message_kind kind = common_kind(summary);
    if (kind == KIND_SERVED)
        return plural(count, "request", "requests");
    return plural(count, kind_info(kind)->one, kind_info(kind)->many);
}

/* A culprit can be a call path, of which a sentence has room for the first frames. */
static void put_culprit(struct buffer *out, const char *culprit)
{
    const char *end = strstr(culprit, " < ");
    size_t count = FRAMES_IN_TEXT;
    /* What matters is the program's own frame, which follows the next one after the last gap. */
    for (const char *gap = end; gap && (gap = strstr(gap, " < ... < ")) != NULL; gap++) {
        end = gap;
        count = FRAMES_IN_TEXT + 1;
    }
    for (size_t i = 1; end && i < count; i++)
        end = strstr(end + 1, " < ");
    buffer_add(out, culprit, end ? (size_t)(end - culprit) : strlen(culprit));
}

/* As far as " for", and its duration. */
static void put_deed(struct buffer *out, const struct blame *blame)
{
    struct culprit_text storage;
    const char *culprit = blame->culprit_unrecorded ? NULL : culprit_text(blame, &storage);
    /* Where the culprit is the program's own code, a pid would only break up the sentence. */
    if (culprit && (blame->stack || blame->cause == CAUSE_APP_SLEEP))
        culprit = blame->culprit.name;
    for (const struct deed *at = deeds; culprit && at < deeds + ARRAY_SIZE(deeds); at++) {
        if (at->cause == blame->cause && (!at->reason || at->reason == blame->reason)) {
            buffer_puts(out, at->before);
            put_culprit(out, culprit);
            buffer_puts(out, at->after);
            return;
        }
    }
    const char *reason = reason_info(blame->reason)->name;
    buffer_puts(out, cause_info(blame->cause)->meaning);
    if (reason || culprit)
        buffer_printf(out, " (%s%s%s)", reason ? reason : "", reason && culprit ? ": " : "",
                      culprit ? culprit : "");
    buffer_puts(out, ",");
}

static void put_unknown(struct buffer *out, const struct finding *finding,
                        const struct summary *summary)
{
    const struct blame *blame = &finding->blame;
    uint64_t count = finding->own_spikes + finding->victims;
    buffer_printf(out, "no cause is known for %s %s", format_count(count).text,
                  noun(summary, count));
    if (!finding->victims)
        finding_put_names(out, &finding->operations);
    buffer_printf(out, ", late by %s%s %s", count > 1 ? "up to " : "",
                  format_duration(finding->longest_ns).text, side_info(blame->side)->where);
    if (blame->stage.first != STAGE_UNKNOWN &&
        (blame->side == SIDE_LOCAL || blame->side == SIDE_PEER))
        buffer_printf(out, ", %sin %s", count > 1 ? "the worst " : "",
                      stage_name(&blame->stage).text);
    if (finding->victims && leaders_holding(&finding->operations, 90) == 1)
        buffer_printf(out, "; %s waited behind %s", format_count(finding->victims).text,
                      shorten_operation(finding->operations.each[0].name, OPERATION_IN_TEXT).text);
    if (finding->unexplained)
        buffer_printf(out, "; events that could explain %s were lost",
                      finding->unexplained < count ? "some" : plural(count, "it", "them"));
    if (finding->unrecorded)
        buffer_printf(out, "; no evidence was recorded for %s, so give this --spike when tracing",
                      finding->unrecorded < count ? "some" : plural(count, "it", "them"));
}

static bool is_call_path(const char *culprit)
{
    return culprit && strstr(culprit, " < ");
}

/* The two call paths are left to the lines below the sentence. */
static void put_lock_wait(struct buffer *out, const struct finding *finding,
                          const struct summary *summary)
{
    const struct blame *blame = &finding->blame;
    uint64_t count = finding->own_spikes;
    if (count)
        buffer_printf(out, "%s %s", format_count(count).text, noun(summary, count));
    else
        buffer_puts(out, "the thread");
    finding_put_names(out, &finding->operations);
    bool is_gil = same_name(blame->culprit.name, CULPRIT_GIL);
    buffer_printf(out, " waited %s%s %s", count == 1 ? "" : "up to ",
                  format_duration(finding->longest_ns).text,
                  is_gil                            ? "for " CULPRIT_GIL
                  : blame->reason == REASON_CHANNEL ? "on a channel"
                                                    : "for a lock");
    if (!is_gil && blame->culprit.name && !(blame->stack && is_call_path(blame->culprit.name)))
        buffer_printf(out, " in %s", blame->culprit.name);
}

static void put_repeated_deed(struct buffer *out, const struct finding *finding,
                              const struct summary *summary)
{
    const struct blame *blame = &finding->blame;
    /* Work that is no request falls inside one now and then, which does not make it that one's. */
    bool is_of_requests = finding->own_spikes * 2 > finding->episodes;
    uint64_t times = is_of_requests ? finding->own_spikes : finding->episodes;
    bool has_worker = finding_put_worker(out, finding);
    if (!has_worker) {
        finding_put_during(out, finding);
        put_deed(out, blame);
    }
    buffer_printf(out, " for %s%s", times > 1 ? "up to " : "",
                  format_duration(finding->longest_ns).text);
    /* One collection hits many messages, and how many there were is not known here. */
    if (times > 1 && is_of_requests && blame->cause == CAUSE_GC_PAUSE)
        buffer_printf(out, ", in %s %s", format_count(times).text, noun(summary, times));
    else if (times > 1)
        buffer_printf(out, ", %s times", format_count(times).text);
    if (!has_worker && is_of_requests && finding->from.ip_version && finding->victims &&
        blame->cause == CAUSE_APP_WORK)
        buffer_printf(out, ", for %s", endpoint_name(&finding->from).text);
}

static void put_known(struct buffer *out, const struct finding *finding,
                      const struct summary *summary)
{
    struct lock_holder holder = finding->blame.holder;
    if (is_queue(finding->blame.reason))
        put_lock_wait(out, finding, summary);
    else
        put_repeated_deed(out, finding, summary);
    if (holder.stack && is_call_path(holder.culprit.name))
        holder.culprit.name = NULL;
    if (holder.tid) {
        /* The other waits may have had other holders. */
        buffer_puts(out, finding->own_spikes > 1 ? ", in the worst case " : ", ");
        line_holder(out, finding->blame.reason, &holder, finding->blame.holder_number);
        if (finding->blame.holder_operation)
            buffer_printf(
                out, ", serving %s",
                shorten_operation(finding->blame.holder_operation, OPERATION_IN_TEXT).text);
    }
    uint64_t behind = finding->victims - finding->lock_waiters;
    if (behind)
        buffer_printf(out, ", and %s %s waited behind it", format_count(behind).text,
                      noun(summary, behind));
    if (finding->lock_waiters)
        buffer_printf(out, ", and %s %s waited for a lock that was held meanwhile",
                      format_count(finding->lock_waiters).text,
                      noun(summary, finding->lock_waiters));
    if (!(cause_info(finding->blame.cause)->traits & CAUSE_OUTSIDE))
        finding_put_names(out, &finding->blocked);
    if (finding->workers)
        buffer_printf(out, ", with %s workers busy", line_all(finding->workers).text);
}

void finding_text(struct buffer *out, const struct finding *finding, const struct summary *summary)
{
    const struct blame *blame = &finding->blame;
    bool is_of_service = blame->cause == CAUSE_UNKNOWN || blame->cause == CAUSE_APP_BACKLOG;
    if (finding->service &&
        (finding->crosses_tiers || (is_of_service && !summary_only_service(summary))))
        buffer_printf(out, "at %s%s, ", finding->service,
                      finding->has_other_services ? " and elsewhere" : "");
    else if (blame->side == SIDE_PEER && blame->cause != CAUSE_UNKNOWN)
        buffer_puts(out, "on the peer, ");
    if (blame->cause == CAUSE_UNKNOWN)
        put_unknown(out, finding, summary);
    else
        put_known(out, finding, summary);
    if (finding->chain_is_broken && blame->cause != CAUSE_UNKNOWN)
        buffer_puts(out, "; what lay beyond is not proven");
}

static void put_headline(const struct terminal *terminal, const struct summary *summary)
{
    const struct service_summary *only = summary_only_service(summary);
    uint64_t judged = summary_judged(summary);
    struct buffer line = {0};
    /* A gap is nothing but delay. */
    bool all_are_gaps = common_kind(summary) == KIND_GAP && summary->spikes == judged;
    if (!all_are_gaps)
        buffer_printf(&line, "%s of ", format_count(summary->spikes).text);
    buffer_printf(&line, "%s %s", format_count(judged).text, noun(summary, judged));
    if (only && only->name && (only->kind == KIND_SERVED || only->kind == KIND_CALLED))
        buffer_printf(&line, " to %s", only->name);
    if (!all_are_gaps)
        buffer_printf(&line, " %s late", plural(summary->spikes, "was", "were"));
    if (summary->totals.count) {
        buffer_puts(&line, " (");
        if (only && has_thresholds_by_operation(only))
            buffer_puts(&line, "each for its operation; ");
        else if (only)
            buffer_printf(&line, "over %s; ", format_duration(only->threshold_ns).text);
        buffer_printf(
            &line, "the worst took %s)",
            format_duration(max_i64(summary->totals.max, summary->worst_outside_totals_ns)).text);
    }
    buffer_puts(terminal->out, "\n");
    terminal_ink(terminal, INK_STRONG);
    terminal_words(terminal, "", &line);
    terminal_ink(terminal, INK_PLAIN);
    buffer_puts(terminal->out, "\n");
}

static void put_command(struct buffer *out, const struct summary *summary, uint64_t number)
{
    buffer_puts(out, "whylate report");
    for (size_t i = 0; i < summary->file_count; i++) {
        const char *file = summary->files[i];
        bool is_plain = !strpbrk(file, " \t\n\"'`$&|;<>()*?[]{}#!") && file[0] != '-';
        buffer_printf(out, " %s", is_plain && summary->file_count <= 3 ? file : "FILE");
        if (summary->file_count > 3) {
            buffer_puts(out, "...");
            break;
        }
    }
    buffer_printf(out, " --explain %" PRIu64, number);
}

/* A culprit ends in the program's own frames. Whether the start of the stack has none of those. */
static bool hides_program(const char *stack, const char *culprit)
{
    const char *gap = culprit ? strstr(culprit, " < ... < ") : NULL;
    const char *own = culprit;
    for (; gap; gap = strstr(gap + 1, " < ... < "))
        own = strstr(gap + strlen(" < ... < "), " < ");
    if (!stack || !is_call_path(own))
        return false;
    size_t count = 0;
    for (struct frame_text frame; count < FRAMES_SHOWN && next_frame(&stack, &frame);) {
        if (strstr(own, frame.text) && strcmp(frame.text, "...") != 0)
            return false;
        count += !strstr(frame.text, "+0x");
    }
    return count == FRAMES_SHOWN;
}

/* Frames that are only an offset in a file are left to --explain, unless all are. */
static void put_path(const struct terminal *terminal, const char *lead, const char *stack,
                     const char *culprit)
{
    struct buffer line = {0};
    struct frame_text frame;
    size_t count = 0;
    if (hides_program(stack, culprit)) {
        buffer_printf(&line, "%s%s", lead, culprit);
        stack = NULL;
    }
    for (const char *rest = stack; count <= FRAMES_SHOWN && next_frame(&rest, &frame);) {
        if (strstr(frame.text, "+0x"))
            continue;
        buffer_printf(&line, "%s%s", count ? " < " : lead, count < FRAMES_SHOWN ? frame.text : "…");
        count++;
    }
    if (!count && stack && *stack) {
        buffer_puts(&line, lead);
        put_stack(&line, stack, FRAMES_IN_TEXT);
    }
    if (line.size || line.failed)
        terminal_words(terminal, INDENT, &line);
}

static void put_finding(const struct terminal *terminal, const struct summary *summary,
                        const struct finding *finding)
{
    const struct blame *blame = &finding->blame;
    struct buffer line = {0};
    struct label lead;
    snprintf(lead.text, sizeof(lead.text), "%5.8s  ",
             format_share((double)finding->excess_ns, (double)summary->findings.excess_ns).text);
    finding_text(&line, finding, summary);
    terminal_words(terminal, lead.text, &line);
    terminal_ink(terminal, INK_FAINT);
    put_path(terminal, "in ", blame->stack, blame->culprit.name);
    put_path(terminal, blame->reason == REASON_CHANNEL ? "that one was in " : "the holder was in ",
             blame->holder.stack, blame->holder.culprit.name);
    if (blame->cause != CAUSE_UNKNOWN || same_name(blame->culprit.name, CULPRIT_UNATTRIBUTED))
        terminal_paragraph(terminal, INDENT "→ ", next_step(blame, summary));
    if (summary->file_count) {
        put_command(&line, summary, finding->example);
        terminal_words(terminal, INDENT, &line);
    }
    terminal_ink(terminal, INK_PLAIN);
}

void findings_report(const struct terminal *terminal, const struct summary *summary)
{
    const struct findings *findings = &summary->findings;
    int64_t left_ns = findings->excess_ns;
    put_headline(terminal, summary);
    for (size_t i = 0; i < findings->count && i < FINDINGS_SHOWN; i++) {
        const struct finding *finding = &findings->each[i];
        if (i > 0 && finding->excess_ns < findings->excess_ns / 100)
            break;
        put_finding(terminal, summary, finding);
        left_ns -= min_i64(finding->excess_ns, left_ns);
    }
    if (left_ns > findings->excess_ns / 200)
        buffer_printf(terminal->out, "%5s  is in smaller findings, which --json lists\n",
                      format_share((double)left_ns, (double)findings->excess_ns).text);
}

void findings_json(struct buffer *out, const struct summary *summary)
{
    const struct findings *findings = &summary->findings;
    struct buffer text = {0};
    json_open(out, "findings", "[");
    for (const struct finding *at = findings->each; at < findings->each + findings->count; at++) {
        text.size = 0;
        finding_text(&text, at, summary);
        buffer_add(&text, "", 1);
        json_open(out, NULL, "{");
        json_string(out, "text", text.failed ? NULL : (const char *)text.data);
        json_blame(out, &at->blame);
        json_detail(out, at->blame.reason, at->blame.stack);
        finding_operations_json(out, at);
        json_string(out, "service", at->service);
        json_holder(out, &at->blame.holder, at->blame.holder_number);
        json_number_or_null(out, "workers", at->workers, at->workers);
        json_count(out, "spikes", at->spikes);
        json_count(out, "victims", at->victims);
        json_number(out, "excess_ns", at->excess_ns);
        json_number(out, "longest_ns", at->longest_ns);
        json_real(out, "share", (double)at->excess_ns / (double)max_i64(findings->excess_ns, 1));
        json_count(out, "example", at->example);
        json_string(out, "next_step", next_step(&at->blame, summary));
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]");
    out->failed |= text.failed;
    buffer_free(&text);
}

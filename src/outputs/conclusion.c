#include "outputs/conclusion.h"

#include <string.h>

#include "outputs/finding_operations.h"
#include "outputs/findings.h"
#include "outputs/text.h"

/* The summary's rows of one cause, whatever their sides and culprits. */
struct cause_total {
    size_t rows;
    const struct cause_row *largest;
    double excess_ns;
};

static struct cause_total total_of(const struct summary *summary, enum cause cause)
{
    struct cause_total total = {0};
    for (size_t i = 0; i < summary->cause_count; i++) {
        if (summary->causes[i].blame.cause != cause)
            continue;
        if (total.rows++ == 0)
            total.largest = &summary->causes[i];
        total.excess_ns += (double)summary->causes[i].excess_ns;
    }
    return total;
}

static double all_excess(const struct summary *summary)
{
    double excess_ns = 0;
    for (size_t i = 0; i < summary->cause_count; i++)
        excess_ns += (double)summary->causes[i].excess_ns;
    return excess_ns;
}

/* Of a stack, a headline has room for the two innermost frames. */
static void put_culprit(struct buffer *out, const char *culprit)
{
    const char *second = strstr(culprit, " < "), *third = second ? strstr(second + 1, " < ") : NULL;
    buffer_add(out, culprit, third ? (size_t)(third - culprit) : strlen(culprit));
    buffer_puts(out, third ? " < … " : " ");
}

static void put_cause(struct buffer *out, const struct summary *summary,
                      const struct cause_total *total, const char *of_what)
{
    const struct blame *blame = &total->largest->blame;
    const struct cause_info *info = cause_info(blame->cause);
    buffer_printf(out, "for %s%s ", format_share(total->excess_ns, all_excess(summary)).text,
                  of_what);
    if (blame->cause == CAUSE_UNKNOWN)
        buffer_puts(out, "no cause is known");
    else
        buffer_printf(out, "%s (%s)", info->meaning, info->name);

    struct culprit_text storage;
    const char *culprit = blame->culprit_unrecorded ? NULL : culprit_text(blame, &storage);
    buffer_printf(out, "%s %s", culprit ? ":" : ",", total->rows > 1 ? "most of all " : "");
    if (culprit)
        put_culprit(out, culprit);
    buffer_puts(out, side_info(blame->side)->where);
    /* With no cause, the stage is all that there is to go by. */
    if (blame->cause == CAUSE_UNKNOWN && blame->stage.first != STAGE_UNKNOWN &&
        (blame->side == SIDE_LOCAL || blame->side == SIDE_PEER))
        buffer_printf(out, ", in %s", stage_name(&blame->stage).text);
}

static void put_spikes(struct buffer *out, const struct summary *summary)
{
    struct cause_total unknown = total_of(summary, CAUSE_UNKNOWN), known = {0};
    for (unsigned cause = CAUSE_UNKNOWN + 1; cause < CAUSE_COUNT; cause++) {
        struct cause_total total = total_of(summary, cause);
        if (total.rows && (!known.rows || total.excess_ns > known.excess_ns))
            known = total;
    }
    bool unknown_leads = unknown.rows && (!known.rows || unknown.excess_ns > known.excess_ns);
    if (unknown_leads)
        put_cause(out, summary, &unknown, " of the delay");
    buffer_puts(out, unknown_leads && known.rows ? "; " : "");
    if (known.rows)
        put_cause(out, summary, &known, unknown_leads ? "" : " of the delay");
}

static void put_counts(struct buffer *out, const struct summary *summary)
{
    enum message_kind kind = common_kind(summary);
    uint64_t judged = summary_judged(summary);
    struct label count = format_count(judged);
    const char *noun = plural(judged, kind_info(kind)->one, kind_info(kind)->many);
    /* A gap is nothing but delay. */
    if (kind == KIND_GAP && summary->spikes == judged)
        buffer_printf(out, "There %s %s %s, and ", plural(judged, "was", "were"), count.text, noun);
    else
        buffer_printf(out, "%s of %s %s %s late, and ",
                      summary->spikes ? format_count(summary->spikes).text : "None", count.text,
                      noun, summary->spikes > 1 ? "were" : "was");
}

static void put_findings(struct buffer *out, const struct summary *summary)
{
    put_counts(out, summary);
    const struct finding *first = summary->findings.each;
    if (!summary->spikes) {
        buffer_printf(out, "the slowest took %s", format_duration(summary->totals.max).text);
    } else if (first->crosses_tiers || finding_operation(first)) {
        /* The causes would name the wait for a call once for each tier, and no operation. */
        buffer_printf(
            out, "%s of the delay has one root: ",
            format_share((double)first->excess_ns, (double)summary->findings.excess_ns).text);
        finding_text(out, first, summary);
    } else {
        put_spikes(out, summary);
    }
    if (summary->shift_count == 1)
        buffer_puts(out, "; the median shifted once");
    else if (summary->shift_count)
        buffer_printf(out, "; the median shifted %s times",
                      format_count(summary->shift_count).text);
    buffer_puts(out, ".");
}

void conclusion_write(struct buffer *out, const struct summary *summary)
{
    const struct guesses *guessed = &summary->guessed;
    if (summary->messages == 0)
        buffer_puts(out, summary_fact(summary, FACT_FILTER) ? "No messages match the filter."
                         : summary_is_no_gaps(summary)      ? "No gap reached the threshold."
                                                            : "No messages were measured.");
    else if (summary->totals.count || summary->spikes)
        put_findings(out, summary);
    else if (summary->waits || summary->set_ups)
        buffer_puts(out, "No ordinary request was timed: only set-ups, or waits by design.");
    else if (summary->untimed)
        buffer_printf(out, "No time was measured: %s %s only one stamp.",
                      format_count(summary->untimed).text,
                      plural(summary->untimed, "message has", "messages have"));
    else
        buffer_puts(out, "No message was surely paired, so none was judged.");
    if (guessed->totals.count)
        buffer_printf(out, " Not counted: %s guessed %s, which took up to %s.",
                      format_count(guessed->messages).text,
                      plural(guessed->messages, "pairing", "pairings"),
                      format_duration(guessed->totals.max).text);
}

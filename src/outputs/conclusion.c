#include "outputs/conclusion.h"

#include "outputs/text.h"

static void put_cause(struct buffer *out, const struct summary *summary,
                      const struct cause_row *row, const char *of_what)
{
    const struct blame *blame = &row->blame;
    double excess = 0;
    for (size_t i = 0; i < summary->cause_count; i++)
        excess += (double)summary->causes[i].excess_ns;
    buffer_printf(out, "%s%s was %s, where %s", format_share((double)row->excess_ns, excess).text,
                  of_what, side_info(blame->side)->where, cause_info(blame->cause)->meaning);
    if (blame->cause != CAUSE_UNKNOWN)
        buffer_printf(out, " (%s)", cause_title(blame).text);
}

static void put_spikes(struct buffer *out, const struct summary *summary)
{
    const struct cause_row *causes = summary->causes;
    put_cause(out, summary, &causes[0], " of the delay");
    size_t known = 0;
    while (known < summary->cause_count && causes[known].blame.cause == CAUSE_UNKNOWN)
        known++;
    if (known > 0 && known < summary->cause_count) {
        buffer_puts(out, ", and ");
        put_cause(out, summary, &causes[known], "");
    }
}

void conclusion_write(struct buffer *out, const struct summary *summary)
{
    if (summary->messages == 0) {
        buffer_puts(out, summary_fact(summary, FACT_FILTER) ? "No messages match the filter."
                                                            : "No messages were measured.");
        return;
    }
    bool one_service = summary->service_count == 1;
    const struct kind_info *kind = kind_info(one_service ? summary->services[0]->kind : 0);
    buffer_printf(
        out, "%s of %s %s %s late: ", summary->spikes ? format_count(summary->spikes).text : "None",
        format_count(summary->messages).text, plural(summary->messages, kind->one, kind->many),
        summary->spikes > 1 ? "were" : "was");
    if (summary->spikes)
        put_spikes(out, summary);
    else
        buffer_printf(out, "the slowest took %s", format_duration(summary->totals.max).text);
    if (summary->shift_count == 1)
        buffer_puts(out, "; the median also shifted once");
    else if (summary->shift_count)
        buffer_printf(out, "; the median also shifted %s times",
                      format_count(summary->shift_count).text);
    buffer_puts(out, ".");
}

#include "analysis/caveats.h"

/* A filter may be meant to pick the other messages. */
static bool linked_nothing(const struct summary *summary)
{
    for (size_t i = 0; i < summary->service_count; i++)
        if (summary->services[i]->kind == KIND_REACTED)
            return false;
    return summary_fact(summary, FACT_REACTIONS) && !summary_fact(summary, FACT_FILTER);
}

bool caveat_no_times(const struct summary *summary, struct error *why)
{
    const char *filter = summary_fact(summary, FACT_FILTER);
    if (!summary->messages && filter)
        error_set(why, "no message matches %s; widen the filter", filter);
    else if (!summary->messages)
        error_set(why, "no messages were measured");
    else if (linked_nothing(summary))
        error_set(why,
                  "%s linked no send to an input, so no time here is a reaction's; check both "
                  "addresses, and if one thread reads and another sends, give the messages ids "
                  "with libwhylate",
                  summary_fact(summary, FACT_REACTIONS));
    else if (!summary->totals.count && summary->guessed.messages)
        error_set(why, "every time comes from a guessed pairing; give the requests ids with "
                       "libwhylate, or measure with one in flight on each connection");
    else if (!summary->totals.count && (summary->waits || summary->set_ups))
        error_set(why, "no ordinary request was timed, only handshakes, logins or requests that "
                       "wait by design; trace while the service is in use");
    else if (!summary->totals.count)
        error_set(why, "each message has only one stamp, so no time was measured; a packet needs a "
                       "send time (--feed) or a reply over TCP, and a row a second stamp");
    else if (summary->totals.max == 0)
        error_set(why, "every time is 0, so the stamps are copies of each other or too coarse; "
                       "take finer ones");
    else
        return false;
    return true;
}

void caveats_warn(const struct summary *summary, const struct sink *sink)
{
    struct error why;
    bool only_counts = !summary->totals.count && summary->counts_loss;
    if (summary->messages && !only_counts && caveat_no_times(summary, &why))
        sink_note(sink, NOTE_WARNING, "%s", why.text);
}

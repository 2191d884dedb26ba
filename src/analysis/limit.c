#include "analysis/limit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/caveats.h"

static const struct {
    const char *name;
    enum measure measure;
} measures[] = {
    {"min", MEASURE_MIN},
    {"mean", MEASURE_MEAN},
    {"max", MEASURE_MAX},
    {"messages", MEASURE_MESSAGES},
    {"spikes", MEASURE_SPIKES},
    {"episodes", MEASURE_EPISODES},
    {"shifts", MEASURE_SHIFTS},
    {"lost", MEASURE_LOST},
    {"dropped_events", MEASURE_DROPPED},
    {"unfinished", MEASURE_UNFINISHED},
};

static bool is_time(const struct limit *limit)
{
    return limit->measure < MEASURE_MESSAGES;
}

static bool parse_measure(const char *name, struct limit *limit, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(measures); i++) {
        if (strcmp(name, measures[i].name) == 0) {
            limit->measure = measures[i].measure;
            return true;
        }
    }
    limit->measure = MEASURE_PERCENTILE;
    return parse_percentile(name, &limit->percentile, err) == 0;
}

static int parse_value(const char *text, struct limit *limit, struct error *err)
{
    limit->as_percent = !is_time(limit) && strchr(text, '%');
    if (limit->as_percent)
        return parse_decimal(text, "%", &limit->value, err);
    int64_t value = 0;
    int code =
        is_time(limit) ? parse_duration(text, 0, &value, err) : parse_count(text, &value, err);
    limit->value = (double)value;
    return code;
}

const char *limit_sign(const char *text, char name[LIMIT_TEXT_MAX])
{
    size_t length = strcspn(text, "<> ");
    snprintf(name, LIMIT_TEXT_MAX, "%.*s", (int)length, text);
    const char *sign = text + length + strspn(text + length, " ");
    return *sign == '<' || *sign == '>' ? sign : NULL;
}

static int parse_limit(struct limit *limit, struct error *err)
{
    char name[LIMIT_TEXT_MAX];
    const char *sign = limit_sign(limit->text, name);
    if (!sign)
        return fail(err, -EINVAL,
                    "'%s' compares nothing; write it like 'p99>50us', in quotes so that the shell "
                    "keeps the >",
                    limit->text);
    if (!parse_measure(name, limit, err))
        return fail(err, -EINVAL,
                    "cannot limit '%s'; use min, mean, max, a percentile like p99, messages, "
                    "spikes, episodes, shifts, unfinished, lost or dropped_events",
                    name);
    limit->above = *sign == '>';
    limit->or_equal = sign[1] == '=';
    return parse_value(sign + 1 + limit->or_equal, limit, err);
}

int limit_take_text(const char **list, size_t taken, char text[LIMIT_TEXT_MAX], struct error *err)
{
    const char *first = *list + strspn(*list, " ");
    size_t length = strcspn(first, ",");
    if (taken == LIMITS_MAX || length >= LIMIT_TEXT_MAX)
        return fail(err, -E2BIG, "give at most %d limits, each under %d characters", LIMITS_MAX,
                    LIMIT_TEXT_MAX);
    snprintf(text, LIMIT_TEXT_MAX, "%.*s", (int)length, first);
    *list = first[length] ? first + length + 1 : NULL;
    return 0;
}

int limits_parse(const char *text, struct limits *limits, struct error *err)
{
    while (text) {
        struct limit limit = {0};
        int code = limit_take_text(&text, limits->count, limit.text, err);
        if (!code)
            code = parse_limit(&limit, err);
        if (code)
            return code;
        limits->each[limits->count++] = limit;
    }
    return 0;
}

static bool crosses(const struct limit *limit, double value)
{
    return value == limit->value ? limit->or_equal : (value > limit->value) == limit->above;
}

static enum limit_result crossed(const struct limit *limit, struct label measured,
                                 struct error *why)
{
    error_set(why, "limit crossed: %s (measured: %s)", limit->text, measured.text);
    return LIMIT_CROSSED;
}

static int64_t time_of(const struct limit *limit, const struct histogram *times)
{
    return limit->measure == MEASURE_MEAN  ? histogram_mean(times)
           : limit->measure == MEASURE_MIN ? times->min
           : limit->measure == MEASURE_MAX ? times->max
                                           : histogram_percentile(times, limit->percentile);
}

/* Whether the limit would be crossed, had the requests that never finished all run over it. */
static bool hangs_on_unfinished(const struct limit *limit, const struct summary *summary)
{
    int64_t limit_ns = (int64_t)limit->value;
    uint64_t open = summary_never_finished(summary, limit_ns);
    if (!limit->above || !open)
        return false;
    if (limit->measure == MEASURE_MEAN || limit->measure == MEASURE_MAX)
        return true;
    uint64_t lost = open - unfinished_within(&summary->unfinished, limit_ns);
    uint64_t rank = limit->measure == MEASURE_MIN
                        ? 1
                        : nearest_rank(summary->totals.count + lost, limit->percentile);
    uint64_t under = limit_ns >= summary->totals.max
                         ? summary->totals.count
                         : histogram_count_below(&summary->totals, limit_ns + 1);
    return under < rank + (open - lost);
}

/* jitter does not see a gap that is under its threshold. */
static bool is_under_gap_threshold(const struct limit *limit, const struct summary *summary,
                                   struct error *why)
{
    const char *fact = summary_fact(summary, "threshold_ns");
    int64_t threshold_ns = fact ? strtoll(fact, NULL, 10) : 0;
    error_set(why, "gaps under %s were not looked for; lower --threshold",
              format_duration(threshold_ns).text);
    return limit->value < (double)threshold_ns;
}

static bool is_clean_jitter(const struct limit *limit, const struct summary *summary)
{
    return limit->above && summary_is_no_gaps(summary) && !summary_fact(summary, FACT_FILTER);
}

static enum limit_result check_time(const struct limit *limit, const struct summary *summary,
                                    struct error *why)
{
    if (is_clean_jitter(limit, summary))
        return is_under_gap_threshold(limit, summary, why) ? LIMIT_UNJUDGED : LIMIT_KEPT;
    /* A message took at least as long as the delay that showed in it. */
    int64_t delay_ns = summary->worst_outside_totals_ns;
    if (limit->measure == MEASURE_MAX && limit->above && delay_ns > summary->totals.max &&
        crosses(limit, (double)delay_ns))
        return crossed(limit, format_duration(delay_ns), why);
    if (caveat_no_times(summary, why))
        return LIMIT_UNJUDGED;
    int64_t sure_ns = time_of(limit, &summary->totals);
    if (crosses(limit, (double)sure_ns))
        return crossed(limit, format_duration(sure_ns), why);

    const struct guesses *guessed = &summary->guessed;
    int64_t guessed_ns = time_of(limit, &guessed->totals);
    if (guessed->totals.count && crosses(limit, (double)guessed_ns))
        error_set(
            why,
            "only messages whose pairing is a guess cross it (%s, against %s for the sure "
            "ones); to judge one service alone, record it and give 'whylate report' --service",
            format_duration(guessed_ns).text, format_duration(sure_ns).text);
    else if (hangs_on_unfinished(limit, summary))
        error_set(why, "%s of the requests never finished, and their times could cross it",
                  format_count(summary_never_finished(summary, (int64_t)limit->value)).text);
    else
        return LIMIT_KEPT;
    return LIMIT_UNJUDGED;
}

/* What was surely counted, and how many more the guessed and the unfinished messages could add. */
struct count {
    uint64_t sure, guessed, unfinished;
};

static struct count count_of(const struct limit *limit, const struct summary *summary)
{
    const struct guesses *guessed = &summary->guessed;
    switch (limit->measure) {
    case MEASURE_MESSAGES:
        return (struct count){summary->messages - guessed->messages, guessed->messages, 0};
    case MEASURE_SPIKES:
    case MEASURE_EPISODES:
        return (struct count){limit->measure == MEASURE_SPIKES ? summary->spikes
                                                               : summary->episodes,
                              guessed->doubtful, summary_never_finished(summary, INT64_MAX)};
    case MEASURE_SHIFTS:
        return (struct count){.sure = summary->shift_count};
    case MEASURE_UNFINISHED:
        return (struct count){summary->unfinished.total, guessed->unfinished, 0};
    default:
        return (struct count){
            .sure = (uint64_t)summary
                        ->tallies[limit->measure == MEASURE_LOST ? TALLY_LOST : TALLY_DROPPED]};
    }
}

static bool is_of_lateness(const struct limit *limit)
{
    return limit->measure == MEASURE_SPIKES || limit->measure == MEASURE_EPISODES ||
           limit->measure == MEASURE_SHIFTS;
}

static double value_of(const struct limit *limit, const struct summary *summary, uint64_t count)
{
    uint64_t whole = is_of_lateness(limit) ? summary_judged(summary)
                                           : summary->messages - summary->guessed.messages;
    whole += limit->measure == MEASURE_LOST ? count : 0;
    if (!limit->as_percent)
        return (double)count;
    return whole ? 100 * (double)count / (double)whole : 0;
}

/* Whether the run could not have counted what is limited, however much of it there was. */
static bool is_blind(const struct limit *limit, const struct summary *summary, struct error *why)
{
    if (limit->measure == MEASURE_LOST && summary->messages) {
        error_set(why, "nothing in this run is numbered, so a loss would not show; it takes ping, "
                       "--feed or a column seq");
        return !summary->counts_loss;
    }
    /* To find no spike of one cause among judged messages is a result. */
    bool found_none = !summary->messages && summary->of_other_causes;
    if (limit->measure != MEASURE_LOST && (is_clean_jitter(limit, summary) || found_none))
        return false;
    return (is_of_lateness(limit) || !summary->messages) && caveat_no_times(summary, why);
}

static enum limit_result check_count(const struct limit *limit, const struct summary *summary,
                                     struct error *why)
{
    struct count count = count_of(limit, summary);
    double value = value_of(limit, summary, count.sure);
    uint64_t most = count.sure + count.guessed + count.unfinished;
    bool may_cross = crosses(limit, value_of(limit, summary, most));
    if (crosses(limit, value) && may_cross) {
        struct label measured = format_count(count.sure);
        if (limit->as_percent)
            snprintf(measured.text, sizeof(measured.text), "%.3g%%", value);
        return crossed(limit, measured, why);
    }
    if (is_blind(limit, summary, why))
        return LIMIT_UNJUDGED;
    if (!may_cross && !crosses(limit, value))
        return LIMIT_KEPT;
    if (count.guessed >= count.unfinished)
        error_set(why, "it depends on %s of the messages, whose pairing is a guess",
                  format_count(count.guessed).text);
    else
        error_set(why, "it depends on %s of the requests, which never finished",
                  format_count(count.unfinished).text);
    return LIMIT_UNJUDGED;
}

enum limit_result limit_judge(const struct limit *limit, const struct summary *summary,
                              struct error *why)
{
    struct error reason;
    enum limit_result result =
        is_time(limit) ? check_time(limit, summary, &reason) : check_count(limit, summary, &reason);
    /* What is missing can only add to a count. */
    bool needs_all = is_time(limit) || limit->above || limit->as_percent;
    if (result == LIMIT_KEPT && summary->incomplete && needs_all) {
        error_set(&reason, "part of the input is missing or damaged, and that part could cross it");
        result = LIMIT_UNJUDGED;
    }
    if (result == LIMIT_KEPT && summary_fact(summary, FACT_MISSED) && needs_all &&
        limit->measure != MEASURE_DROPPED) {
        error_set(&reason, "whylate fell behind, and the messages that it missed could cross it; "
                           "narrow the filter");
        result = LIMIT_UNJUDGED;
    }
    if (result == LIMIT_UNJUDGED)
        error_set(why, "cannot check %s: %s", limit->text, reason.text);
    else if (result == LIMIT_CROSSED)
        *why = reason;
    return result;
}

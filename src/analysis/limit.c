#include "analysis/limit.h"

#include <stdio.h>
#include <string.h>

static const struct {
    const char *name;
    enum measure measure;
} measures[] = {
    {"min", MEASURE_MIN},           {"mean", MEASURE_MEAN},     {"max", MEASURE_MAX},
    {"messages", MEASURE_MESSAGES}, {"spikes", MEASURE_SPIKES}, {"episodes", MEASURE_EPISODES},
    {"shifts", MEASURE_SHIFTS},     {"lost", MEASURE_LOST},     {"dropped_events", MEASURE_DROPPED},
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
                    "spikes, episodes, shifts, lost or dropped_events",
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

static int64_t measure(const struct limit *limit, const struct summary *summary)
{
    switch (limit->measure) {
    case MEASURE_PERCENTILE:
        return histogram_percentile(&summary->totals, limit->percentile);
    case MEASURE_MIN:
        return summary->totals.min;
    case MEASURE_MEAN:
        return histogram_mean(&summary->totals);
    case MEASURE_MAX:
        return summary->totals.max;
    case MEASURE_MESSAGES:
        return (int64_t)summary->messages;
    case MEASURE_SPIKES:
        return (int64_t)summary->spikes;
    case MEASURE_EPISODES:
        return (int64_t)summary->episodes;
    case MEASURE_SHIFTS:
        return (int64_t)summary->shift_count;
    case MEASURE_LOST:
        return summary->tallies[TALLY_LOST];
    case MEASURE_DROPPED:
        return summary->tallies[TALLY_DROPPED];
    }
    return 0;
}

bool limit_crossed(const struct limit *limit, const struct summary *summary, struct label *measured)
{
    if (is_time(limit) && summary->messages == 0) {
        *measured = (struct label){"no messages"};
        return true;
    }
    int64_t amount = measure(limit, summary);
    double value = (double)amount;
    *measured = is_time(limit) ? format_duration(amount) : format_count((uint64_t)amount);
    if (limit->as_percent) {
        double whole = (double)summary->messages + (limit->measure == MEASURE_LOST ? value : 0);
        value = whole > 0 ? 100 * value / whole : 0;
        snprintf(measured->text, sizeof(measured->text), "%.3g%%", value);
    }
    if (value == limit->value)
        return limit->or_equal;
    return (value > limit->value) == limit->above;
}

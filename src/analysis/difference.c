#include "analysis/difference.h"

#include <math.h>
#include <stdlib.h>

#include "base/names.h"

/* Past the limit, each overwrites the last. */
static struct error *next_warning(struct difference *difference)
{
    difference->warning_count = min_size(difference->warning_count + 1, DIFFERENCE_WARNINGS_MAX);
    return &difference->warnings[difference->warning_count - 1];
}

static const char *name_of(const struct batched_service *service)
{
    return service->summary->name ? service->summary->name : "(unnamed)";
}

/* These are measured afresh in each run, or say again what other facts say. */
static bool is_incidental(const char *key)
{
    static const char *const parts[] = {"counter_hz", "cost_ns", "inside_ns",  "loop_ns",
                                        "timer.",     "packets", "retransmits"};
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
        if (strstr(key, parts[i]))
            return true;
    return strcmp(key, FACT_TITLE) == 0 || strcmp(key, FACT_SPIKE_RULE) == 0;
}

/* whylate's own peer gets a new port each time. */
static bool same_fact(const char *key, const char *a, const char *b)
{
    static const char own_peer[] = "127.0.0.1:";
    if (a && b && strcmp(key, "target") == 0 && starts_with(a, own_peer))
        return starts_with(b, own_peer);
    return same_name(a, b);
}

static void compare_fact(struct difference *difference, const char *key)
{
    const char *a = summary_fact(&difference->a.summary, key);
    const char *b = summary_fact(&difference->b.summary, key);
    bool of_host = starts_with(key, "host.") || starts_with(key, "peer.");
    /* An import says nothing of its host, which is not the same as differing. */
    if (of_host && !(summary_fact(&difference->a.summary, "host.name") &&
                     summary_fact(&difference->b.summary, "host.name")))
        return;
    if (!is_incidental(key) && !same_fact(key, a, b))
        error_set(next_warning(difference), "the %s differ: %.60s is %.180s in A and %.180s in B",
                  of_host ? "hosts" : "settings", key, a ? a : "not set", b ? b : "not set");
}

static void compare_facts(struct difference *difference)
{
    const struct summary *a = &difference->a.summary, *b = &difference->b.summary;
    for (size_t i = 0; i < a->fact_count; i++)
        compare_fact(difference, a->facts[i].key);
    for (size_t i = 0; i < b->fact_count; i++)
        if (!summary_fact(a, b->facts[i].key))
            compare_fact(difference, b->facts[i].key);
    const char *rule = summary_fact(b, FACT_SPIKE_RULE);
    if (rule && !same_name(rule, summary_fact(a, FACT_SPIKE_RULE)))
        error_set(next_warning(difference),
                  "the settings differ: B was recorded with the spike rule '%.40s'; both are "
                  "judged by '%s'",
                  rule, a->rule.text);
}

static void warn_of_flaws(struct difference *difference, const struct diffed_run *run)
{
    const struct summary *summary = &run->summary;
    for (size_t i = 0; i < summary->note_count; i++)
        if (summary->notes[i].kind == NOTE_INCOMPLETE)
            error_set(next_warning(difference), "%s", summary->notes[i].text);
    if (summary->tallies[TALLY_LOST])
        error_set(next_warning(difference), "%s lost %s messages, which are in no figure",
                  run->title, format_count((uint64_t)summary->tallies[TALLY_LOST]).text);
    if (summary->guessed.messages)
        error_set(next_warning(difference),
                  "the pairing of %s messages in %s is a guess, so they are in no figure; the "
                  "slowest took %s",
                  format_count(summary->guessed.messages).text, run->title,
                  format_duration(summary->guessed.totals.max).text);
    if (summary->shift_count)
        error_set(next_warning(difference),
                  "%s was not steady: it has %s, so its intervals are wide", run->title,
                  summary->shift_count == 1 ? "a lasting shift" : "lasting shifts");
}

static void repeat_warnings(struct difference *difference, const struct diffed_run *run)
{
    const struct summary *summary = &run->summary;
    for (size_t i = 0; i < summary->note_count; i++)
        if (summary->notes[i].kind == NOTE_WARNING)
            error_set(next_warning(difference), "%s: %s", run->title, summary->notes[i].text);
}

static bool is_paired(const struct difference *difference, const struct batched_service *service)
{
    for (size_t i = 0; i < difference->service_count; i++)
        if (difference->services[i].a == service || difference->services[i].b == service)
            return true;
    return false;
}

static size_t count_of_kind(const struct batches *run, enum message_kind kind)
{
    size_t count = 0;
    for (size_t i = 0; i < run->service_count; i++)
        count += run->services[i]->summary->kind == kind;
    return count;
}

/* Pairs by name, or by kind where each run has only one of it, whose address may have changed. */
static void pair_services(struct difference *difference)
{
    const struct batches *a = &difference->a.batches, *b = &difference->b.batches;
    for (size_t i = 0; i < a->service_count; i++) {
        const struct service_summary *wanted = a->services[i]->summary;
        bool alone = wanted->kind != KIND_SPAN && count_of_kind(a, wanted->kind) == 1 &&
                     count_of_kind(b, wanted->kind) == 1;
        for (size_t j = 0; j < b->service_count; j++) {
            const struct service_summary *other = b->services[j]->summary;
            if (other->kind == wanted->kind && (alone || same_name(other->name, wanted->name))) {
                difference->services[difference->service_count++] =
                    (struct diffed_service){.a = a->services[i], .b = b->services[j]};
                break;
            }
        }
    }
}

static void warn_of_unpaired(struct difference *difference, const struct diffed_run *run)
{
    const struct batched_service *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < run->batches.service_count; i++)
        if (!is_paired(difference, run->batches.services[i]) && count++ == 0)
            first = run->batches.services[i];
    if (count == 1)
        error_set(next_warning(difference), "%s is only in %s, and was not compared",
                  name_of(first), run->title);
    else if (count)
        error_set(next_warning(difference),
                  "%zu services, %s among them, are only in %s, and were not compared", count,
                  name_of(first), run->title);
}

static void list_times(struct diffed_service *service, struct figure figure,
                       const struct percentiles *percentiles)
{
    for (; figure.percentile_at < percentiles->count; figure.percentile_at++) {
        figure.percent = percentiles->each[figure.percentile_at];
        service->figures[service->figure_count++] = figure;
    }
    figure.statistic = STATISTIC_MEAN;
    figure.percent = 0;
    service->figures[service->figure_count++] = figure;
}

static bool is_in_all(const struct batched_times *stage, const struct batched_service *service)
{
    return stage && stage->times->count == service->summary->totals.count;
}

static void list_stage(struct diffed_service *service, uint32_t key,
                       const struct percentiles *percentiles)
{
    const struct batched_times *a = batched_stage(service->a, key);
    const struct batched_times *b = batched_stage(service->b, key);
    struct figure figure = {.subject = SUBJECT_STAGE, .stage = stage_from_key(key)};
    if (a && b)
        list_times(service, figure, percentiles);
    figure.statistic = STATISTIC_SHARE;
    if (!is_in_all(a, service->a) || !is_in_all(b, service->b))
        service->figures[service->figure_count++] = figure;
}

static void list_stages(struct diffed_service *service, const struct percentiles *percentiles)
{
    for (size_t i = 0; i < service->a->stage_count; i++)
        list_stage(service, service->a->stages[i].key, percentiles);
    for (size_t i = 0; i < service->b->stage_count; i++)
        if (!batched_stage(service->a, service->b->stages[i].key))
            list_stage(service, service->b->stages[i].key, percentiles);
}

static void list_operations(struct diffed_service *service, const struct percentiles *percentiles)
{
    for (size_t i = 0; i < service->a->operation_count; i++) {
        const struct operation_row *row = service->a->operations[i].row;
        const struct batched_operation *b = batched_operation(service->b, row->key);
        /* The only one would repeat the total. */
        bool is_all = b && row->totals.count == service->a->summary->totals.count &&
                      b->times.count == service->b->summary->totals.count;
        if (b && !is_all)
            list_times(service, (struct figure){.subject = SUBJECT_OPERATION, .operation = row},
                       percentiles);
    }
}

/* A name that is missing from a table that overflowed may still have come. */
static void warn_of_lone_operations(struct difference *difference, const struct diffed_run *run,
                                    const struct batched_service *own,
                                    const struct batched_service *other)
{
    const struct operation_table *table = other->summary->operations;
    const struct operation_row *first = NULL;
    size_t count = 0;
    for (size_t i = 0; table && !table->refused && i < own->operation_count; i++)
        if (!operation_table_find(table, own->operations[i].row->key) && count++ == 0)
            first = own->operations[i].row;
    if (count == 1)
        error_set(next_warning(difference), "the operation '%s' (%s %s) is only in %s", first->name,
                  format_count(first->messages).text, first->messages == 1 ? "time" : "times",
                  run->title);
    else if (count)
        error_set(next_warning(difference), "%zu operations, '%s' the busiest, are only in %s",
                  count, first->name, run->title);
}

static void list_spikes(struct diffed_service *service)
{
    struct figure figure = {.subject = SUBJECT_SPIKES, .statistic = STATISTIC_SHARE};
    service->figures[service->figure_count++] = figure;
    figure.subject = SUBJECT_CAUSE;
    for (; figure.stage.side < SIDE_COUNT; figure.stage.side++) {
        for (figure.cause = 0; figure.cause < CAUSE_COUNT; figure.cause++) {
            double spikes = 0;
            for (size_t i = 0; i < BATCHES; i++)
                spikes += service->a->by_cause[figure.stage.side][figure.cause][i] +
                          service->b->by_cause[figure.stage.side][figure.cause][i];
            if (spikes > 0)
                service->figures[service->figure_count++] = figure;
        }
    }
}

static bool list_figures(struct diffed_service *service, const struct percentiles *percentiles)
{
    size_t series =
        1 + service->a->stage_count + service->b->stage_count + service->a->operation_count;
    service->figures = calloc(series * (percentiles->count + 2) + (size_t)SIDE_COUNT * CAUSE_COUNT,
                              sizeof(struct figure));
    if (!service->figures)
        return false;
    bool is_timed = service->a->summary->totals.count && service->b->summary->totals.count;
    if (is_timed)
        list_times(service, (struct figure){.subject = SUBJECT_TOTAL}, percentiles);
    list_operations(service, percentiles);
    if (is_timed && !service->a->summary->stages_are_pooled &&
        !service->b->summary->stages_are_pooled)
        list_stages(service, percentiles);
    list_spikes(service);
    return true;
}

static struct estimate estimate_operation(const struct figure *figure,
                                          const struct batched_service *service, double chance)
{
    const struct batched_times *times = &batched_operation(service, figure->operation->key)->total;
    if (figure->statistic == STATISTIC_MEAN)
        return estimate_mean(times, chance);
    struct estimate found =
        estimate_percentile(times, figure->percentile_at, figure->percent, chance);
    found.low *= 1 - 2 * GROUP_ERROR;
    found.high *= 1 + 2 * GROUP_ERROR;
    return found;
}

static struct estimate estimate(const struct figure *figure, const struct batched_service *service,
                                double chance)
{
    if (figure->subject == SUBJECT_OPERATION)
        return estimate_operation(figure, service, chance);
    if (figure->subject == SUBJECT_SPIKES)
        return estimate_share(service, service->spikes, chance);
    if (figure->subject == SUBJECT_CAUSE)
        return estimate_share(service, service->by_cause[figure->stage.side][figure->cause],
                              chance);
    const struct batched_times *times = figure->subject == SUBJECT_TOTAL
                                            ? &service->total
                                            : batched_stage(service, stage_key(&figure->stage));
    if (figure->statistic == STATISTIC_SHARE || !times)
        return estimate_share(service, times ? times->messages : NULL, chance);
    if (figure->statistic == STATISTIC_MEAN)
        return estimate_mean(times, chance);
    return estimate_percentile(times, figure->percentile_at, figure->percent, chance);
}

static void weigh(struct figure *figure, struct estimate a, struct estimate b, double tolerance)
{
    figure->a = a.value;
    figure->b = b.value;
    if (!a.has_interval || !b.has_interval)
        return;
    /* The runs' errors are independent, so they add in quadrature. */
    double change = b.value - a.value;
    figure->low = change - hypot(b.value - b.low, a.high - a.value);
    figure->high = change + hypot(b.high - b.value, a.value - a.low);
    if (figure->low <= 0 && figure->high >= 0)
        figure->trend = TREND_SAME;
    else if (fabs(change) < tolerance * a.value)
        figure->trend = TREND_SLIGHT;
    else
        figure->trend = change > 0 ? TREND_HIGHER : TREND_LOWER;
}

/* A median speaks for most messages, so it comes before any mean. */
static bool moved_more(const struct figure *figure, const struct figure *other)
{
    if (figure->statistic != other->statistic)
        return figure->statistic == STATISTIC_PERCENTILE;
    return fabs(figure->b - figure->a) > fabs(other->b - other->a);
}

static void count_figure(struct difference *difference, const struct figure *figure)
{
    difference->settled_count += figure->trend != TREND_TOO_FEW;
    difference->change_count += figure_changed(figure);
    bool is_typical = figure->statistic == STATISTIC_MEAN || figure->percent == 50;
    if (figure_changed(figure) && figure->subject == SUBJECT_STAGE && is_typical &&
        (!difference->main_change || moved_more(figure, difference->main_change)))
        difference->main_change = figure;
}

static int explain_nothing_shared(const struct difference *difference, struct error *err)
{
    const struct diffed_run *a = &difference->a, *b = &difference->b;
    const struct diffed_run *empty = a->summary.messages ? b : a;
    const struct summary *left = &empty->summary;
    /* The filter's warning is the last. */
    if (!left->messages && summary_fact(left, FACT_FILTER) && left->note_count)
        return fail(err, -ENODATA, "in %s, %s", empty->title,
                    left->notes[left->note_count - 1].text);
    if (!a->summary.messages || !b->summary.messages)
        return fail(err, -ENODATA, "%s has no messages, so there is nothing to compare",
                    empty->title);
    if (!a->batches.service_count || !b->batches.service_count)
        return fail(err, -ENODATA, "every pairing in %s is a guess, so there is nothing to compare",
                    a->batches.service_count ? b->title : a->title);
    const struct batched_service *in_a = a->batches.services[0], *in_b = b->batches.services[0];
    return fail(err, -ENODATA,
                "the recordings are unrelated: %s has %s (%s) and %s has %s (%s), with no service "
                "in common; compare two runs of the same command",
                a->title, kind_info(in_a->summary->kind)->many, name_of(in_a), b->title,
                kind_info(in_b->summary->kind)->many, name_of(in_b));
}

int difference_make(struct difference *difference, struct error *err)
{
    difference->services =
        calloc(difference->a.batches.service_count + 1, sizeof(struct diffed_service));
    if (!difference->services)
        return fail_memory(err);
    difference->service_count = 0;
    pair_services(difference);
    if (difference->service_count == 0)
        return explain_nothing_shared(difference, err);
    size_t figures = 0;
    for (size_t i = 0; i < difference->service_count; i++) {
        if (!list_figures(&difference->services[i], difference->a.batches.percentiles))
            return fail_memory(err);
        figures += difference->services[i].figure_count;
    }
    /* Bonferroni's correction: the figures share the chance of a false alarm. */
    double chance = (1 - DIFFERENCE_CONFIDENCE) / (double)figures;
    for (size_t i = 0; i < difference->service_count; i++) {
        const struct diffed_service *service = &difference->services[i];
        for (size_t at = 0; at < service->figure_count; at++) {
            struct figure *figure = &service->figures[at];
            weigh(figure, estimate(figure, service->a, chance),
                  estimate(figure, service->b, chance), difference->tolerance);
            count_figure(difference, figure);
        }
    }
    warn_of_flaws(difference, &difference->a);
    warn_of_flaws(difference, &difference->b);
    warn_of_unpaired(difference, &difference->a);
    warn_of_unpaired(difference, &difference->b);
    for (size_t i = 0; i < difference->service_count; i++) {
        const struct diffed_service *service = &difference->services[i];
        warn_of_lone_operations(difference, &difference->a, service->a, service->b);
        warn_of_lone_operations(difference, &difference->b, service->b, service->a);
    }
    compare_facts(difference);
    repeat_warnings(difference, &difference->a);
    repeat_warnings(difference, &difference->b);
    return 0;
}

void difference_free(struct difference *difference)
{
    for (size_t i = 0; i < difference->service_count; i++)
        free(difference->services[i].figures);
    free(difference->services);
    batches_free(&difference->a.batches);
    batches_free(&difference->b.batches);
    summary_free(&difference->a.summary);
    summary_free(&difference->b.summary);
}

#include "analysis/batches.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/chance.h"

/* A percentile needs this many messages on each side of it. */
#define BEYOND_MIN 5
#define CORRELATION_MAX 0.7

static void prepare(struct batched_times *batched, const struct histogram *times,
                    const struct percentiles *percentiles)
{
    batched->times = times;
    for (size_t i = 0; i < percentiles->count; i++)
        batched->percentile_ns[i] = histogram_percentile(times, percentiles->each[i]);
}

static bool prepare_operations(struct batched_service *service,
                               const struct percentiles *percentiles)
{
    const struct operation_table *table = service->summary->operations;
    if (!table)
        return true;
    service->operations = calloc(table->count + 1, sizeof(*service->operations));
    for (size_t i = 0; i < table->count && service->operations; i++) {
        const struct operation_row *row = table->rows[i];
        if (row->kind != ROW_NAMED || row->is_partial || !row->totals.count)
            continue;
        struct batched_operation *operation = &service->operations[service->operation_count++];
        operation->row = row;
        if (!grouped_to_histogram(&row->totals, &operation->times))
            return false;
        prepare(&operation->total, &operation->times, percentiles);
    }
    return service->operations != NULL;
}

bool batches_init(struct batches *batches, const struct summary *summary,
                  const struct percentiles *percentiles)
{
    batches->percentiles = percentiles;
    batches->services = calloc(summary->service_count + 1, sizeof(struct batched_service *));
    for (size_t i = 0; i < summary->service_count && batches->services; i++) {
        if (summary->services[i]->is_guessed || summary->services[i]->entry->pool == POOL_DISPLACED)
            continue;
        const struct stage_table *table = &summary->services[i]->stages;
        struct batched_service *service =
            calloc(1, sizeof(*service) + table->count * sizeof(service->stages[0]));
        if (!service)
            return false;
        batches->services[batches->service_count++] = service;
        service->summary = summary->services[i];
        service->stage_count = table->count;
        prepare(&service->total, &service->summary->totals, percentiles);
        if (!prepare_operations(service, percentiles))
            return false;
        for (size_t at = 0; at < table->count; at++) {
            service->stages[at].key = stage_key(&table->rows[at]->stage);
            prepare(&service->stages[at], &table->rows[at]->times, percentiles);
        }
    }
    return batches->services != NULL;
}

void batches_free(struct batches *batches)
{
    for (size_t i = 0; i < batches->service_count; i++) {
        struct batched_service *service = batches->services[i];
        for (size_t at = 0; at < service->operation_count; at++)
            histogram_free(&service->operations[at].times);
        free(service->operations);
        free(service);
    }
    free(batches->services);
}

struct batched_operation *batched_operation(const struct batched_service *service, uint64_t key)
{
    for (size_t i = 0; i < service->operation_count; i++)
        if (service->operations[i].row->key == key)
            return &service->operations[i];
    return NULL;
}

static size_t stage_place(const struct batched_service *service, uint32_t key)
{
    size_t at = 0;
    while (at < service->stage_count && service->stages[at].key != key)
        at++;
    return at;
}

const struct batched_times *batched_stage(const struct batched_service *service, uint32_t key)
{
    size_t at = stage_place(service, key);
    return at < service->stage_count ? &service->stages[at] : NULL;
}

static void add_time(struct batched_times *batched, size_t percentiles, size_t batch, int64_t ns)
{
    batched->messages[batch]++;
    batched->sum_ns[batch] += (double)ns;
    for (size_t i = 0; i < percentiles; i++)
        batched->above[i][batch] += ns > batched->percentile_ns[i];
}

/* The first reading's figures for a service of the second. NULL if it is not compared. */
static struct batched_service *find_service(const struct batches *batches, struct service *entry)
{
    static const struct service_state state = {.size = sizeof(struct batched_service *)};
    struct batched_service **known = service_attach(entry, &state);
    if (known && *known)
        return *known;
    for (size_t i = 0; i < batches->service_count; i++)
        if (batches->services[i]->summary->entry->id == entry->id)
            return known ? *known = batches->services[i] : batches->services[i];
    return NULL;
}

void batches_add(struct batches *batches, const struct judged *judged)
{
    struct batched_service *service = find_service(batches, judged->service);
    if (!service)
        return;
    const struct message *message = judged->message;
    uint64_t timed = service->summary->totals.count;
    uint64_t count = timed ? timed : service->summary->untimed;
    /* A recording that is still being written has grown since the first reading. */
    if (service->seen == count || message_is_apart(message) ||
        (timed && !message_is_timed(message)))
        return;
    size_t batch = (size_t)(service->seen++ * BATCHES / count);
    add_time(&service->total, batches->percentiles->count, batch, message->total_ns);
    for (size_t i = 0; i < message->stage_count; i++) {
        size_t at = stage_place(service, stage_key(&message->stages[i]));
        if (at < service->stage_count)
            add_time(&service->stages[at], batches->percentiles->count, batch,
                     message->stages[i].ns);
    }
    struct batched_operation *operation = batched_operation(service, judged->operation_key);
    if (operation && operation->seen < operation->times.count)
        add_time(&operation->total, batches->percentiles->count,
                 (size_t)(operation->seen++ * BATCHES / operation->times.count), message->total_ns);
    if (judged->verdict) {
        service->spikes[batch]++;
        service->by_cause[judged->verdict->main.side][judged->verdict->main.cause][batch]++;
    }
}

/* Of a sum over the batches, divided by their messages. */
struct ratio {
    double value, messages;
    double error;    /* the standard error */
    double distance; /* how many of those the interval reaches either way */
};

static struct ratio ratio_of(const double *sums, const double *messages, double chance)
{
    struct ratio ratio = {0};
    for (size_t i = 0; i < BATCHES; i++) {
        ratio.value += sums[i];
        ratio.messages += messages[i];
    }
    if (ratio.messages == 0)
        return ratio;
    ratio.value /= ratio.messages;
    double squares = 0, products = 0, previous = 0;
    for (size_t i = 0; i < BATCHES; i++) {
        double residual = sums[i] - ratio.value * messages[i];
        squares += residual * residual;
        products += residual * previous;
        previous = residual;
    }
    /* Where even neighbouring batches are alike, they count as fewer. */
    double correlation = squares > 0 ? fmin(fmax(products / squares, 0), CORRELATION_MAX) : 0;
    double worth = (1 - correlation) / (1 + correlation);
    ratio.error = sqrt(squares * BATCHES / (BATCHES - 1) / worth) / ratio.messages;
    ratio.distance = chance_t_distance(chance, (int)(BATCHES * sqrt(worth)) - 1);
    return ratio;
}

/*
 * The error of the share of messages above the percentile gives a range of ranks, and so of times.
 * The range is taken in odds: a tail that one stall filled could as well be many times rarer.
 */
struct estimate estimate_percentile(const struct batched_times *times, size_t at, double percent,
                                    double chance)
{
    struct estimate estimate = {.value = (double)times->percentile_ns[at]};
    struct ratio above = ratio_of(times->above[at], times->messages, chance);
    double below = percent / 100, variance = below * (1 - below);
    if (above.messages < BATCHES || above.messages * fmin(below, 1 - below) < BEYOND_MIN - 1e-6)
        return estimate;
    double error = fmax(above.error / variance, 1 / sqrt(above.messages * variance));
    double odds = below / (1 - below), factor = exp(fmin(above.distance * error, 30));
    estimate.low = (double)histogram_percentile(times->times, 100 * odds / (odds + factor));
    estimate.high = (double)histogram_percentile(times->times, 100 * odds / (odds + 1 / factor));
    estimate.has_interval = true;
    return estimate;
}

static struct estimate around(const struct ratio *ratio, double error)
{
    return (struct estimate){ratio->value, ratio->value - ratio->distance * error,
                             ratio->value + ratio->distance * error, ratio->messages >= BATCHES};
}

struct estimate estimate_mean(const struct batched_times *times, double chance)
{
    struct ratio mean = ratio_of(times->sum_ns, times->messages, chance);
    return around(&mean, mean.error);
}

struct estimate estimate_share(const struct batched_service *service, const double *counted,
                               double chance)
{
    static const double none[BATCHES];
    struct ratio share = ratio_of(counted ? counted : none, service->total.messages, chance);
    /* Never surer than independent messages would make it, nor sure of one that was not seen. */
    double least =
        sqrt(share.value * fabs(1 - share.value) * share.messages + 1) / fmax(share.messages, 1);
    return around(&share, fmax(share.error, least));
}

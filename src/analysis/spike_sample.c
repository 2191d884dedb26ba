#include "analysis/spike_sample.h"

#include <stdlib.h>
#include <string.h>

#include "analysis/time_series.h"

#define OF_EACH_SERVICE 4
#define OF_EACH_CAUSE 50
#define STRETCHES 1024
#define AT_RANDOM 5000

/* A spike that one or more lists hold. */
struct kept {
    unsigned holders;
    bool visited;
    struct waterfall spike;
};

struct place {
    int64_t merit;
    struct kept *kept;
};

/* The best so far, as a heap with the least of them first. */
struct shortlist {
    size_t count, capacity;
    struct place *places;
};

/* In the order that they are visited. */
enum {
    LIST_WORST,
    LIST_CAUSES,
    LIST_SERVICES = LIST_CAUSES + CAUSE_COUNT,
    LIST_RANDOM = LIST_SERVICES + SERVICES_MAX,
    LIST_COUNT
};

struct spike_sample {
    struct shortlist lists[LIST_COUNT];
    struct place places[SAMPLE_WORST + CAUSE_COUNT * OF_EACH_CAUSE +
                        SERVICES_MAX * OF_EACH_SERVICE + AT_RANDOM];
    struct time_axis axis;
    struct place stretches[STRETCHES];
};

struct spike_sample *spike_sample_new(void)
{
    struct spike_sample *sample = calloc(1, sizeof(*sample));
    for (size_t i = 0, used = 0; sample && i < LIST_COUNT; i++) {
        size_t capacity = i == LIST_WORST     ? SAMPLE_WORST
                          : i < LIST_SERVICES ? OF_EACH_CAUSE
                          : i < LIST_RANDOM   ? OF_EACH_SERVICE
                                              : AT_RANDOM;
        sample->lists[i] = (struct shortlist){0, capacity, sample->places + used};
        used += capacity;
    }
    return sample;
}

static void release(struct kept *kept)
{
    if (kept && --kept->holders == 0)
        free(kept);
}

void spike_sample_free(struct spike_sample *sample)
{
    for (size_t i = 0; sample && i < ARRAY_SIZE(sample->places); i++)
        release(sample->places[i].kept);
    for (size_t i = 0; sample && i < STRETCHES; i++)
        release(sample->stretches[i].kept);
    free(sample);
}

static void offer_to_list(struct shortlist *list, struct place offer)
{
    struct place *places = list->places;
    size_t at = 0;
    if (list->count < list->capacity) {
        for (at = list->count++; at && places[(at - 1) / 2].merit > offer.merit; at = (at - 1) / 2)
            places[at] = places[(at - 1) / 2];
    } else if (offer.merit > places[0].merit) {
        release(places[0].kept);
        for (size_t child; (child = 2 * at + 1) < list->count; at = child) {
            child += child + 1 < list->count && places[child + 1].merit < places[child].merit;
            if (places[child].merit >= offer.merit)
                break;
            places[at] = places[child];
        }
    } else {
        return;
    }
    places[at] = offer;
    offer.kept->holders++;
}

static void offer_to_stretch(struct spike_sample *sample, struct place offer)
{
    uint64_t slot = time_axis_slot(&sample->axis, offer.kept->spike.elapsed_ns);
    struct place *place = &sample->stretches[slot % STRETCHES];
    if (place->kept && place->merit >= offer.merit)
        return;
    release(place->kept);
    *place = offer;
    offer.kept->holders++;
}

static void widen_stretches(struct spike_sample *sample)
{
    struct place narrow[STRETCHES];
    memcpy(narrow, sample->stretches, sizeof(narrow));
    memset(sample->stretches, 0, sizeof(narrow));
    for (size_t i = 0; i < STRETCHES; i++) {
        if (narrow[i].kept)
            offer_to_stretch(sample, narrow[i]);
        release(narrow[i].kept);
    }
}

/* Mixed twice, or spikes that come at a regular period would be chosen in a pattern. */
static int64_t lot_of(uint64_t number)
{
    uint64_t once = hash_u64(number);
    return hash_u64(once * once + number);
}

bool spike_sample_add(struct spike_sample *sample, const struct judged *judged,
                      const struct summary *so_far, int64_t elapsed_ns)
{
    struct kept *kept = malloc(sizeof(*kept));
    if (!kept)
        return false;
    kept->holders = 1;
    kept->visited = false;
    waterfall_keep(&kept->spike, judged, so_far, elapsed_ns);

    struct place offer = {judged->verdict->excess_ns, kept};
    offer_to_list(&sample->lists[LIST_WORST], offer);
    offer_to_list(&sample->lists[LIST_CAUSES + judged->verdict->main.cause], offer);
    offer_to_list(&sample->lists[LIST_SERVICES + judged->service], offer);
    offer_to_list(&sample->lists[LIST_RANDOM], (struct place){lot_of(judged->number), kept});
    if (time_axis_cover(&sample->axis, elapsed_ns, STRETCHES))
        widen_stretches(sample);
    offer_to_stretch(sample, offer);
    release(kept);
    return true;
}

static int by_merit(const void *left, const void *right)
{
    const struct place *a = left, *b = right;
    if (a->merit != b->merit)
        return a->merit < b->merit ? 1 : -1;
    /* qsort() leaves ties in an order that differs between systems. */
    uint64_t first = a->kept ? a->kept->spike.number : 0,
             second = b->kept ? b->kept->spike.number : 0;
    return (first > second) - (first < second);
}

static bool visit_places(struct place *places, size_t count,
                         bool (*visit)(void *, const struct waterfall *), void *context)
{
    qsort(places, count, sizeof(*places), by_merit);
    for (size_t i = 0; i < count; i++) {
        struct kept *kept = places[i].kept;
        if (!kept || kept->visited)
            continue;
        kept->visited = true;
        if (!visit(context, &kept->spike))
            return false;
    }
    return true;
}

void spike_sample_visit(struct spike_sample *sample,
                        bool (*visit)(void *context, const struct waterfall *spike), void *context)
{
    for (size_t i = 0; i < LIST_COUNT; i++) {
        if (i == LIST_RANDOM && !visit_places(sample->stretches, STRETCHES, visit, context))
            return;
        if (!visit_places(sample->lists[i].places, sample->lists[i].count, visit, context))
            return;
    }
}

#include "analysis/survey.h"

#include <stdlib.h>

#include "base/order.h"

#define SAMPLES_MAX 32768
/* Two unrelated requests of one size have the same sequence number with this chance. */
#define COINCIDENCE (1.0 / 4294967296.0)
#define COINCIDENCES_MAX 0.001

struct sample {
    struct passage call;
    struct offset_range offsets;
    bool is_answered, is_answered_here;
};

struct survey {
    uint64_t calls, served, served_there;
    unsigned halvings; /* the sample has the calls whose keys begin with this many zeros */
    bool is_sorted;
    size_t count;
    struct sample samples[SAMPLES_MAX];
};

struct survey *survey_new(void)
{
    return calloc(1, sizeof(struct survey));
}

void survey_free(struct survey *survey)
{
    free(survey);
}

static bool is_sampled(const struct survey *survey, uint64_t key)
{
    return key <= UINT64_MAX >> survey->halvings;
}

static void halve(struct survey *survey)
{
    size_t kept = 0;
    survey->halvings++;
    for (size_t i = 0; i < survey->count; i++)
        if (is_sampled(survey, survey->samples[i].call.key))
            survey->samples[kept++] = survey->samples[i];
    survey->count = kept;
}

void survey_add(struct survey *survey, const struct message *message)
{
    struct passage passage;
    if (!passage_of(message, &passage))
        return;
    if (message->origin.kind == KIND_SERVED) {
        survey->served++;
        return;
    }
    survey->calls++;
    if (survey->count == SAMPLES_MAX && survey->halvings < 32)
        halve(survey);
    if (survey->count < SAMPLES_MAX && is_sampled(survey, passage.key))
        survey->samples[survey->count++] = (struct sample){.call = passage};
}

uint64_t survey_calls(const struct survey *survey)
{
    return survey->calls;
}

uint64_t survey_served(const struct survey *survey)
{
    return survey->served;
}

static int by_key(const void *left, const void *right)
{
    const struct sample *a = left, *b = right;
    return ORDER(a->call.key, b->call.key);
}

static int by_time(const void *left, const void *right)
{
    const struct sample *a = left, *b = right;
    return ORDER(a->call.start_ns, b->call.start_ns);
}

void survey_answer(struct survey *survey, const struct message *message, bool is_own)
{
    struct sample wanted;
    if (message->origin.kind != KIND_SERVED || !passage_of(message, &wanted.call))
        return;
    survey->served_there += !is_own;
    if (!is_sampled(survey, wanted.call.key))
        return;
    if (!survey->is_sorted)
        qsort(survey->samples, survey->count, sizeof(wanted), by_key);
    survey->is_sorted = true;
    struct sample *sample =
        bsearch(&wanted, survey->samples, survey->count, sizeof(wanted), by_key);
    if (sample && is_own)
        sample->is_answered_here = true;
    else if (sample && !sample->is_answered)
        sample->is_answered = passage_offsets(&sample->call, &wanted.call, &sample->offsets);
}

size_t survey_own_answers(const struct survey *survey)
{
    size_t count = 0;
    for (size_t i = 0; i < survey->count; i++)
        count += survey->samples[i].is_answered_here;
    return count;
}

static void drop_unanswered(struct survey *survey)
{
    size_t kept = 0;
    for (size_t i = 0; i < survey->count; i++)
        if (survey->samples[i].is_answered)
            survey->samples[kept++] = survey->samples[i];
    survey->count = kept;
}

uint64_t survey_finish(struct survey *survey, bool skip_own)
{
    struct sample *samples = survey->samples;
    double coincidences = (double)survey->count * (double)survey->served_there * COINCIDENCE;
    for (size_t i = 0; i < survey->count && skip_own; i++)
        samples[i].is_answered &= !samples[i].is_answered_here;
    drop_unanswered(survey);
    qsort(samples, survey->count, sizeof(*samples), by_time);

    /* True answers agree with their neighbours on the clocks' offset; coincidences seldom do. */
    size_t answers = survey->count;
    for (size_t i = 0; i < answers && (answers > 1 || coincidences > COINCIDENCES_MAX); i++)
        samples[i].is_answered =
            (i > 0 && offsets_agree(&samples[i - 1].offsets, &samples[i].offsets)) ||
            (i + 1 < answers && offsets_agree(&samples[i].offsets, &samples[i + 1].offsets));
    drop_unanswered(survey);
    if (survey->count * 4 < answers)
        survey->count = 0;
    return (uint64_t)survey->count << survey->halvings;
}

const struct offset_range *survey_offsets(const struct survey *survey, int64_t time_ns)
{
    size_t low = 0, high = survey->count - 1;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (survey->samples[middle].offsets.at_ns <= time_ns)
            low = middle;
        else
            high = middle;
    }
    const struct offset_range *before = &survey->samples[low].offsets;
    const struct offset_range *after = &survey->samples[high].offsets;
    return time_ns - before->at_ns < after->at_ns - time_ns ? before : after;
}

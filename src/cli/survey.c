#include "cli/survey.h"

#include <stdlib.h>

#include "base/os.h"
#include "cli/recordings.h"

struct survey {
    struct filter filter;
    struct skimmer skimmer;
    uint64_t messages, last_wanted;
    int64_t earliest_ns; /* of the later ones that only their time rules out */
};

static bool has_trace_id(const struct survey *survey, struct cursor bytes)
{
    const struct trace_context *trace = &survey->filter.criteria.trace;
    const size_t size = sizeof(trace->trace_id);
    if (!trace_context_is_set(trace))
        return true;
    /* Its last byte, since a short id is padded with zeros in front. */
    for (const uint8_t *at = bytes.at;
         (at = memchr(at, trace->trace_id[size - 1], (size_t)(bytes.end - at))) != NULL;)
        if ((size_t)(++at - bytes.at) >= size && memcmp(at - size, trace->trace_id, size) == 0)
            return true;
    return false;
}

static void look_back(struct survey *survey)
{
    if (survey->earliest_ns == INT64_MAX || filter_is_past(&survey->filter, survey->earliest_ns))
        return;
    survey->last_wanted = survey->messages;
    survey->earliest_ns = INT64_MAX;
}

static void on_outline(void *context, const struct outline *outline)
{
    struct survey *survey = context;
    survey->messages += outline->count;
    if (has_trace_id(survey, outline->fields))
        survey->earliest_ns = min_i64(survey->earliest_ns, outline->earliest_ns);
    look_back(survey);
}

static void on_record(void *context, const struct record *record)
{
    struct survey *survey = context;
    filter_record(&survey->filter, record);
    if (record->type != RECORD_MESSAGE) {
        /* A step of the clock can bring into the window what has not been judged yet. */
        look_back(survey);
        return;
    }
    const struct message *message = record->message;
    const struct trace_context *trace = &message->operation.trace;
    on_outline(survey, &(struct outline){1, message->start_ns,
                                         cursor_over(trace->trace_id, sizeof(trace->trace_id))});
    /* The window is counted from the first message, so that one had to be decoded. */
    survey->skimmer.is_on = true;
}

uint64_t survey_last_wanted(const char *path, const struct filter *filter)
{
    const struct criteria *criteria = &filter->criteria;
    bool has_end = criteria->to.kind || criteria->at.kind || trace_context_is_set(&criteria->trace);
    struct survey *survey = has_end && recordings_is_file(path) ? malloc(sizeof(*survey)) : NULL;
    if (!survey)
        return 0;
    *survey =
        (struct survey){*filter, {.take = on_outline, .context = survey}, .earliest_ns = INT64_MAX};
    struct reading reading = {.names = names_new(),
                              .sink = {on_record, survey},
                              .should_stop = stop_requested,
                              .skimmer = &survey->skimmer};
    /* Whatever is wrong with the file is said by the reading that counts. */
    bool is_read = reading.names && recordings_read(path, reading, &(struct error){""}) == 0;
    uint64_t last_wanted = is_read ? survey->last_wanted : 0;
    names_free(reading.names);
    free(survey);
    return last_wanted;
}

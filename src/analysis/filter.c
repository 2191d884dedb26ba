#include "analysis/filter.h"

#include "base/names.h"

_Static_assert(CAUSE_COUNT <= 32 && KIND_COUNT <= 32, "a set of them no longer fits its bits");

static int64_t on_common_clock(const struct filter *filter, int64_t monotonic_ns)
{
    return clamp_i64(monotonic_ns + filter->offset_ns, 0, TIME_MAX);
}

int64_t filter_elapsed(const struct filter *filter, int64_t monotonic_ns)
{
    return filter->started ? on_common_clock(filter, monotonic_ns) - filter->origin_ns : 0;
}

static bool needs_clock(const struct criteria *criteria)
{
    return criteria->from.kind > MOMENT_ELAPSED || criteria->to.kind > MOMENT_ELAPSED ||
           criteria->at.kind > MOMENT_ELAPSED;
}

static int64_t resolve(const struct filter *filter, const struct moment *moment)
{
    if (moment->kind == MOMENT_ELAPSED)
        return moment->ns;
    return moment_wall_time(moment, filter->origin_ns) - filter->origin_ns;
}

static void find_range(struct filter *filter)
{
    const struct criteria *criteria = &filter->criteria;
    filter->from_ns = criteria->from.kind ? resolve(filter, &criteria->from) : INT64_MIN;
    filter->to_ns = criteria->to.kind ? resolve(filter, &criteria->to) : INT64_MAX;
    if (criteria->at.kind) {
        filter->from_ns = resolve(filter, &criteria->at);
        filter->to_ns = filter->from_ns + criteria->at.precision_ns;
    }
    if (needs_clock(criteria) && !filter->has_clock)
        filter->to_ns = INT64_MIN;
}

bool filter_is_past(const struct filter *filter, int64_t start_ns)
{
    return filter_elapsed(filter, start_ns) >= filter->to_ns;
}

static bool in_range(const struct filter *filter, int64_t start_ns, int64_t end_ns)
{
    return filter->from_ns < filter->to_ns && !filter_is_past(filter, start_ns) &&
           filter_elapsed(filter, end_ns) >= filter->from_ns;
}

static void set_clock(struct filter *filter, const struct clock_sample *clock)
{
    filter->offset_ns = clock->realtime_ns - clock->monotonic_ns;
    if (filter->has_clock)
        return;
    filter->has_clock = true;
    filter->origin_ns = on_common_clock(filter, filter->origin_ns);
    find_range(filter);
}

bool filter_record(struct filter *filter, const struct record *record)
{
    if (record->type == RECORD_CLOCK) {
        set_clock(filter, &record->clock);
    } else if (record->type == RECORD_MESSAGE && !filter->started &&
               !message_is_only_link(record->message)) {
        filter->started = true;
        filter->first_ns = record->message->start_ns;
        filter->origin_ns = on_common_clock(filter, filter->first_ns);
        find_range(filter);
    } else if (record->type == RECORD_TALLY && filter->started && record->tally.end_ns > 0) {
        return in_range(filter, record->tally.start_ns, record->tally.end_ns);
    }
    return true;
}

static bool flow_is_wanted(const struct criteria *criteria, const struct flow *flow)
{
    for (size_t i = 0; i < criteria->flow_count; i++) {
        const struct endpoint *ends = criteria->flows[i].ends;
        if ((endpoint_matches(&ends[0], &flow->local) &&
             endpoint_matches(&ends[1], &flow->remote)) ||
            (endpoint_matches(&ends[0], &flow->remote) && endpoint_matches(&ends[1], &flow->local)))
            return true;
    }
    return criteria->flow_count == 0;
}

static bool pid_is_wanted(const struct criteria *criteria, uint32_t pid)
{
    for (size_t i = 0; i < criteria->pid_count; i++)
        if (criteria->pids[i] == pid)
            return true;
    return criteria->pid_count == 0;
}

static bool service_is_wanted(const struct criteria *criteria, const char *name)
{
    for (size_t i = 0; i < criteria->service_count; i++)
        if (same_name(criteria->services[i], name))
            return true;
    return criteria->service_count == 0;
}

static bool origin_is_wanted(const struct criteria *criteria, const struct origin *origin)
{
    return (!criteria->kinds || (criteria->kinds >> origin->kind & 1)) &&
           pid_is_wanted(criteria, origin->pid) && flow_is_wanted(criteria, &origin->flow) &&
           service_is_wanted(criteria, origin->service);
}

static bool request_is_wanted(struct filter *filter, const struct judged *judged)
{
    const struct criteria *criteria = &filter->criteria;
    const struct operation *operation = &judged->message->operation;
    if (criteria->operations.count && !name_filter_passes(&filter->names, &criteria->operations,
                                                          operation->name, judged->operation_key))
        return false;
    if (!trace_context_is_set(&criteria->trace))
        return true;
    filter->traced += trace_context_is_set(&operation->trace);
    return memcmp(operation->trace.trace_id, criteria->trace.trace_id,
                  sizeof(criteria->trace.trace_id)) == 0;
}

static bool cause_is_wanted(const struct criteria *criteria, const struct blame *blame)
{
    return !criteria->causes || (blame && (criteria->causes >> blame->cause & 1));
}

static void count_episode(struct filter *filter, uint64_t episode)
{
    uint64_t *slot = &filter->recent_episodes[episode % FILTER_EPISODES];
    filter->episodes += *slot != episode;
    *slot = episode;
}

/* Marks a service that has had a message of the wanted flows and processes. */
static const struct service_state wanted_mark = {0};

bool filter_message(struct filter *filter, const struct judged *judged)
{
    const struct criteria *criteria = &filter->criteria;
    const struct message *message = judged->message;
    if (!criteria->text[0])
        return true;
    filter->messages++;
    filter->last_ns = max_i64(filter->last_ns, filter_elapsed(filter, message_end(message)));
    if (!request_is_wanted(filter, judged) || !origin_is_wanted(criteria, &message->origin))
        return false;
    filter->failed |= !service_attach(judged->service, &wanted_mark);
    if (!in_range(filter, message->start_ns, message_end(message)))
        return false;
    if (!cause_is_wanted(criteria, judged->verdict ? &judged->verdict->main : NULL)) {
        filter->of_other_causes += message_is_in_totals(message) && !message_is_guessed(message);
        return false;
    }
    if (judged->verdict)
        count_episode(filter, judged->verdict->episode);
    return true;
}

bool filter_shift(const struct filter *filter, struct services *services, const struct shift *shift)
{
    if (!filter->criteria.text[0])
        return true;
    const struct service *service = services_find(services, shift->service, shift->kind, false);
    return service && service_attached(service, &wanted_mark) &&
           cause_is_wanted(&filter->criteria, &shift->blame) &&
           in_range(filter, shift->start_ns, shift->start_ns);
}

bool filter_has_found_names(const struct filter *filter)
{
    for (size_t i = 0; i < filter->criteria.operations.count; i++)
        if (!filter->names.searches[i].has_matched)
            return false;
    return true;
}

static void say_why_none_passed(const struct filter *filter, const struct sink *sink)
{
    const struct criteria *criteria = &filter->criteria;
    struct label count = format_count(filter->messages), length = format_duration(filter->last_ns);
    if (needs_clock(criteria) && !filter->has_clock)
        sink_note(sink, NOTE_WARNING,
                  "the recording has no wall clock; give times from its start, like 1.5s");
    else if (trace_context_is_set(&criteria->trace) && !filter->traced)
        sink_note(sink, NOTE_WARNING,
                  "none of the %s messages has a trace id, which comes from a traceparent header "
                  "in HTTP or gRPC; find the request by its time, with --at",
                  count.text);
    else if (needs_clock(criteria))
        sink_note(sink, NOTE_WARNING,
                  "none of the %s messages matches %s; they begin at %s and last %s", count.text,
                  criteria->text, format_wall_time(filter->origin_ns).text, length.text);
    else
        sink_note(sink, NOTE_WARNING, "none of the %s messages in %s matches %s", count.text,
                  length.text, criteria->text);
}

void filter_finish(const struct filter *filter, struct summary *summary, const struct sink *sink)
{
    if (!filter->criteria.text[0])
        return;
    sink_fact(sink, FACT_FILTER, "%s", filter->criteria.text);
    summary->failed |= filter->failed;
    summary->episodes = filter->episodes;
    summary->of_other_causes = filter->of_other_causes;
    summary->skipped_ns = summary->first_ns - filter->first_ns;
    if (filter->messages && !name_filter_warn(&filter->names, &filter->criteria.operations, sink) &&
        !summary->messages)
        say_why_none_passed(filter, sink);
}

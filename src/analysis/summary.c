#include "analysis/summary.h"

#include <stdlib.h>
#include <string.h>

#include "base/names.h"

/* Rows kept free for spikes whose culprits no longer fit: one for each side and cause. */
#define POOLED_ROWS ((size_t)SIDE_COUNT * CAUSE_COUNT)
_Static_assert(CAUSE_ROWS_MAX > 2 * POOLED_ROWS, "too few rows for named culprits");

void summary_free(struct summary *summary)
{
    services_free(&summary->table);
    findings_free(&summary->findings);
    for (size_t i = 0; i < summary->cause_count; i++)
        free(summary->causes[i].culprit_name);
    for (size_t i = 0; i < summary->fact_count; i++)
        free(summary->facts[i].key);
    for (size_t i = 0; i < summary->note_count; i++)
        free(summary->notes[i].text);
    histogram_free(&summary->totals);
    histogram_free(&summary->guessed.totals);
    stage_table_free(&summary->stages);
}

static struct cause_row *find_cause_row(struct summary *summary, const struct blame *blame,
                                        bool by_stage)
{
    for (size_t i = 0; i < summary->cause_count; i++) {
        const struct blame *known = &summary->causes[i].blame;
        if (known->side == blame->side && known->cause == blame->cause &&
            known->culprit_unrecorded == blame->culprit_unrecorded &&
            same_culprit(&known->culprit, &blame->culprit) &&
            (!by_stage || same_stage(&known->stage, &blame->stage)))
            return &summary->causes[i];
    }
    return NULL;
}

/* Returns the stage with the most excess. A full row forgets the one with the least. */
static struct stage add_stage_excess(struct cause_row *row, struct stage stage, int64_t excess_ns)
{
    struct stage *own = NULL, *least = row->stages, *most = row->stages;
    for (struct stage *at = row->stages; at < row->stages + CAUSE_STAGES_MAX; at++) {
        own = !own && same_stage(at, &stage) ? at : own;
        least = at->ns < least->ns ? at : least;
        most = at->ns > most->ns ? at : most;
    }
    stage.ns = add_saturating(own ? own->ns : 0, excess_ns);
    *(own ? own : least) = stage;
    return stage.ns >= most->ns ? stage : *most;
}

static void add_spike(struct summary *summary, const struct verdict *verdict)
{
    struct blame blame = verdict->main;
    /* With no cause, the stage is the whole answer. */
    struct cause_row *row = find_cause_row(summary, &blame, blame.cause == CAUSE_UNKNOWN);
    if (!row && summary->cause_count >= CAUSE_ROWS_MAX - POOLED_ROWS) {
        blame.culprit = (struct culprit){.name = "(others)"};
        blame.culprit_unrecorded = false;
        row = find_cause_row(summary, &blame, false);
    }
    if (!row) {
        row = &summary->causes[summary->cause_count++];
        row->culprit_name = blame.culprit.name ? strdup(blame.culprit.name) : NULL;
        summary->failed |= blame.culprit.name && !row->culprit_name;
    }
    if (row->spikes++ == 0 || verdict->excess_ns > row->worst_ns) {
        row->blame = blame;
        row->blame.culprit.name = row->culprit_name;
        row->worst_ns = verdict->excess_ns;
    }
    row->blame.stage = add_stage_excess(row, blame.stage, verdict->excess_ns);
    row->excess_ns = add_saturating(row->excess_ns, verdict->excess_ns);
    summary->spikes++;
    if (verdict->episode > summary->episodes)
        summary->episodes = verdict->episode;
}

static bool add_note(struct summary *summary, enum note_kind kind, const char *text)
{
    summary->incomplete |= kind == NOTE_INCOMPLETE;
    for (size_t i = 0; i < summary->note_count; i++)
        if (strcmp(summary->notes[i].text, text) == 0)
            return false;
    if (summary->note_count == NOTES_MAX - 1) {
        kind = NOTE_WARNING;
        text = "there were more warnings than a summary holds, and the later ones are left out";
    }
    char *copy = summary->note_count < NOTES_MAX ? strdup(text) : NULL;
    if (copy)
        summary->notes[summary->note_count++] = (struct note){kind, copy};
    return copy != NULL;
}

static double bytes_per_message(const struct service_summary *service)
{
    return (double)service->stage_bytes / (double)(service->totals.count + 1);
}

/* Its stages so far, and from now on, count only among those of all services. */
static void give_up_stage_table(struct summary *summary, struct service_summary *service)
{
    if (!service->is_guessed)
        summary->failed |= !stage_table_merge(&summary->stages, &service->stages);
    stage_table_free(&service->stages);
    summary->stage_bytes -= service->stage_bytes;
    service->stage_bytes = 0;
    service->stages_are_pooled = true;
}

/* The table that holds least for its size goes, whole, so that every figure left stays exact. */
static void bound_stage_tables(struct summary *summary, struct service_summary *chosen)
{
    for (size_t i = 0; i < summary->service_count; i++)
        if (bytes_per_message(summary->services[i]) > bytes_per_message(chosen))
            chosen = summary->services[i];
    give_up_stage_table(summary, chosen);
    add_note(summary, NOTE_BLIND_SPOT,
             "To bound memory, the least busy services have no table of stages; a filter that "
             "picks fewer services brings theirs back.");
}

static void add_stages(struct summary *summary, struct service_summary *service,
                       const struct message *message)
{
    if (service->stages_are_pooled && service->is_guessed)
        return;
    struct stage_table *table = service->stages_are_pooled ? &summary->stages : &service->stages;
    size_t new_rows = 0;
    summary->failed |= !stage_table_add(table, message, &new_rows);
    if (!new_rows || service->stages_are_pooled)
        return;
    service->stage_bytes += new_rows * HISTOGRAM_ROW_BYTES;
    summary->stage_bytes += new_rows * HISTOGRAM_ROW_BYTES;
    while (summary->stage_bytes > STAGE_TABLES_BYTES_MAX)
        bound_stage_tables(summary, service);
}

static void add_threshold(struct service_summary *service, int64_t threshold_ns, bool is_first)
{
    service->threshold_ns = threshold_ns;
    if (is_first || threshold_ns < service->lowest_threshold_ns)
        service->lowest_threshold_ns = threshold_ns;
    if (is_first || threshold_ns > service->highest_threshold_ns)
        service->highest_threshold_ns = threshold_ns;
}

static void add_times(struct summary *summary, struct service_summary *service,
                      const struct judged *judged)
{
    const struct message *message = judged->message;
    if (message->total_ns > service->totals.max || !service->totals.count)
        service->slowest_number = judged->number;
    add_threshold(service, judged->threshold_ns, !service->totals.count);
    if (judged->is_by_operation) {
        service->has_operation_baselines = true;
        service->threshold_ns = judged->service_threshold_ns;
    }
    summary->failed |= !histogram_add(&service->totals, message->total_ns, 1);
    add_stages(summary, service, message);
}

static void add_untimed(struct summary *summary, struct service_summary *service,
                        const struct judged *judged)
{
    if (!service->totals.count)
        add_threshold(service, judged->threshold_ns, !service->untimed);
    service->untimed++;
    if (service->is_guessed)
        return;
    service->spikes_not_in_totals += judged->verdict != NULL;
    summary->untimed++;
    summary->worst_outside_totals_ns =
        max_i64(summary->worst_outside_totals_ns, judged->message->total_ns);
}

static void add_apart(struct summary *summary, struct service_summary *service,
                      const struct judged *judged)
{
    bool waits = judged->message->operation.flags & OPERATION_WAITS;
    service->waits += waits;
    service->set_ups += !waits;
    if (service->is_guessed)
        return;
    summary->waits += waits;
    summary->set_ups += !waits;
    if (!judged->verdict)
        return;
    service->spikes_not_in_totals++;
    summary->worst_outside_totals_ns =
        max_i64(summary->worst_outside_totals_ns, judged->message->total_ns);
}

/* Before the service's own figures take the message. */
static void add_operation(struct summary *summary, struct service_summary *service,
                          const struct judged *judged)
{
    if (!service->operations) {
        struct operation_row earlier = {.messages = service_messages(service),
                                        .spikes = service->spikes,
                                        .waits = service->waits,
                                        .set_ups = service->set_ups,
                                        .slowest_number = service->slowest_number};
        for (size_t side = 0; side < SIDE_COUNT; side++)
            for (size_t cause = 0; cause < CAUSE_COUNT; cause++)
                earlier.excess_ns =
                    add_saturating(earlier.excess_ns, service->blames[side][cause].excess_ns);
        service->operations =
            operation_table_new(&summary->named_operations, &earlier, &service->totals);
    }
    summary->failed |= !service->operations || !operation_table_add(service->operations, judged);
}

static void release_service(void *state)
{
    struct service_summary *service = state;
    histogram_free(&service->totals);
    stage_table_free(&service->stages);
    operation_table_free(service->operations);
}

static void displace_service(void *state, struct service *pool);
static const struct service_state summary_state = {sizeof(struct service_summary), release_service,
                                                   displace_service};

const struct service_summary *summary_service(const struct service *service)
{
    return service_attached(service, &summary_state);
}

static struct service_summary *attach_service(struct summary *summary, struct service *entry)
{
    struct service_summary *service = service_attach(entry, &summary_state);
    summary->failed |= !service;
    if (!service || service->entry)
        return service;
    service->name = entry->name;
    service->kind = entry->kind;
    service->is_guessed = entry->is_guessed;
    service->summary = summary;
    service->entry = entry;
    service->number = ++summary->services_seen;
    service->stages_are_pooled = entry->pool == POOL_DISPLACED;
    return summary->services[summary->service_count++] = service;
}

static void displace_service(void *state, struct service *pool)
{
    struct service_summary *service = state;
    struct summary *summary = service->summary;
    give_up_stage_table(summary, service);
    size_t kept = 0;
    for (size_t i = 0; i < summary->service_count; i++)
        if (summary->services[i] != service)
            summary->services[kept++] = summary->services[i];
    summary->service_count = kept;

    struct service_summary *into = attach_service(summary, pool);
    if (!into)
        return;
    add_threshold(into, service->lowest_threshold_ns, !service_messages(into));
    add_threshold(into, service->highest_threshold_ns, false);
    if (service->totals.max >= into->totals.max)
        into->slowest_number = service->slowest_number;
    summary->failed |= !histogram_merge(&into->totals, &service->totals);
    into->spikes += service->spikes;
    into->untimed += service->untimed;
    into->waits += service->waits;
    into->set_ups += service->set_ups;
    into->spikes_not_in_totals += service->spikes_not_in_totals;
    into->patterns.is_finer_than_us |= service->patterns.is_finer_than_us;
}

void summary_add_message(struct summary *summary, const struct judged *judged)
{
    const struct message *message = judged->message;
    struct service_summary *service = attach_service(summary, judged->service);
    if (!service)
        return;
    if (summary->messages++ == 0)
        summary->first_ns = message->start_ns;
    summary->messages_left_out += summary->flows_left_out;
    if (!summary->input_end_ns || message->start_ns < summary->input_start_ns)
        summary->input_start_ns = message->start_ns;
    summary->input_end_ns = max_i64(summary->input_end_ns, message_end(message));
    summary->counts_loss |=
        message->origin.kind == KIND_ROUNDTRIP || message->place.order > ORDER_UNNUMBERED;
    if (service->operations || (judged->operation_key && !service->is_guessed))
        add_operation(summary, service, judged);
    if (message_is_apart(message))
        add_apart(summary, service, judged);
    else if (message_is_timed(message))
        add_times(summary, service, judged);
    else
        add_untimed(summary, service, judged);
    if (service->is_guessed) {
        summary->guessed.messages++;
        summary->guessed.unfinished += message->outcome > OUTCOME_OK;
        return;
    }
    if (!(message->operation.flags & OPERATION_WAITS))
        patterns_add(&service->patterns, judged);
    unfinished_add(&summary->unfinished, judged);
    if (judged->verdict) {
        const struct verdict *verdict = judged->verdict;
        struct spike_tally *tally = &service->blames[verdict->main.side][verdict->main.cause];
        tally->spikes++;
        tally->excess_ns = add_saturating(tally->excess_ns, verdict->excess_ns);
        service->spikes++;
        add_spike(summary, judged->verdict);
        findings_add(&summary->findings, judged);
    }
}

int64_t summary_duration(const struct summary *summary)
{
    return add_saturating(summary->earlier_inputs_ns,
                          summary->input_end_ns - summary->input_start_ns);
}

void summary_next_input(struct summary *summary)
{
    summary->earlier_inputs_ns = summary_duration(summary);
    summary->input_start_ns = summary->input_end_ns = 0;
    summary->earlier_inputs_shifts = summary->shift_count;
    summary->flows_left_out = 0;
}

uint64_t summary_judged(const struct summary *summary)
{
    uint64_t count = 0;
    for (size_t i = 0; i < summary->service_count; i++) {
        const struct service_summary *service = summary->services[i];
        if (!service->is_guessed)
            count += service_judged(service);
    }
    return count;
}

uint64_t summary_never_finished(const struct summary *summary, int64_t age_ns)
{
    /* A feed's lost numbers are no requests. */
    uint64_t lost = summary->stream_count ? 0 : (uint64_t)summary->tallies[TALLY_LOST];
    return unfinished_within(&summary->unfinished, age_ns) + lost;
}

const struct service_summary *summary_only_service(const struct summary *summary)
{
    const struct service_summary *only = NULL;
    for (size_t i = 0; i < summary->service_count; i++) {
        const struct service_summary *service = summary->services[i];
        if (service->is_guessed)
            continue;
        if (only)
            return NULL;
        only = service;
    }
    return only;
}

bool summary_is_no_gaps(const struct summary *summary)
{
    return summary->messages == 0 && !summary->incomplete && !summary->tallies[TALLY_DROPPED] &&
           same_name(summary_fact(summary, "command"), "jitter");
}

void summary_add_shift(struct summary *summary, const struct shift *shift)
{
    for (size_t i = 0; i < summary->service_count; i++) {
        struct service_summary *service = summary->services[i];
        if (service->kind == shift->kind && same_name(service->name, shift->service))
            service->shifts++;
    }
    /* Each service notices its shift at its own pace, so they come out of order. */
    uint64_t at = summary->shift_count < SHIFTS_MAX ? summary->shift_count : SHIFTS_MAX;
    for (;
         at > summary->earlier_inputs_shifts && summary->shifts[at - 1].start_ns > shift->start_ns;
         at--)
        if (at < SHIFTS_MAX)
            summary->shifts[at] = summary->shifts[at - 1];
    if (at < SHIFTS_MAX)
        summary->shifts[at] = *shift;
    summary->shift_count++;
}

const char *summary_fact(const struct summary *summary, const char *key)
{
    for (size_t i = 0; i < summary->fact_count; i++)
        if (strcmp(summary->facts[i].key, key) == 0)
            return summary->facts[i].value;
    return NULL;
}

static void add_fact(struct summary *summary, const char *key, const char *value)
{
    if (summary->fact_count == FACTS_MAX || summary_fact(summary, key))
        return;
    size_t key_size = strlen(key) + 1, value_size = strlen(value) + 1;
    char *both = malloc(key_size + value_size);
    if (!both) {
        summary->failed = true;
        return;
    }
    memcpy(both, key, key_size);
    memcpy(both + key_size, value, value_size);
    summary->facts[summary->fact_count++] = (struct fact){both, both + key_size};
}

bool summary_add_record(struct summary *summary, const struct record *record)
{
    switch (record->type) {
    case RECORD_FACT:
        if (strcmp(record->fact.key, FACT_SAMPLING) == 0)
            summary->flows_left_out =
                (uint64_t)clamp_i64(strtoll(record->fact.value, NULL, 10), 1, UINT16_MAX) - 1;
        else
            add_fact(summary, record->fact.key, record->fact.value);
        break;
    case RECORD_NOTE:
        return add_note(summary, record->note.kind, record->note.text);
    case RECORD_TALLY:
        summary->tallies[record->tally.what] =
            add_saturating(summary->tallies[record->tally.what], record->tally.count);
        break;
    case RECORD_CLOCK:
        summary->realtime_offset_ns = record->clock.realtime_ns - record->clock.monotonic_ns;
        summary->has_clock = true;
        break;
    case RECORD_STREAM:
        if (summary->stream_count < STREAM_ROWS_MAX)
            summary->streams[summary->stream_count++] = *record->stream;
        break;
    case RECORD_MESSAGE:
    case RECORD_PACKET:
        break;
    }
    return true;
}

static int by_excess(const void *left, const void *right)
{
    const struct cause_row *a = left, *b = right;
    if (a->excess_ns != b->excess_ns)
        return a->excess_ns > b->excess_ns ? -1 : 1;
    int order = (int)a->blame.cause * SIDE_COUNT + (int)a->blame.side -
                ((int)b->blame.cause * SIDE_COUNT + (int)b->blame.side);
    return order ? order : (int)stage_key(&a->blame.stage) - (int)stage_key(&b->blame.stage);
}

static int64_t tick_of(const struct summary *summary, const char *key)
{
    const char *text = summary_fact(summary, key);
    return text ? max_i64(strtoll(text, NULL, 10), 0) : 0;
}

/* Those of a guessed service's messages that are over the threshold of its sure namesake. */
static uint64_t count_doubtful(const struct summary *summary, const struct service_summary *guessed)
{
    for (size_t i = 0; i < summary->service_count && guessed->name; i++) {
        const struct service_summary *sure = summary->services[i];
        size_t length = sure->name ? strlen(sure->name) : 0;
        if (!sure->is_guessed && sure->kind == guessed->kind && length &&
            strncmp(sure->name, guessed->name, length) == 0 &&
            (!guessed->name[length] || strcmp(guessed->name + length, " (guessed)") == 0))
            return guessed->totals.count -
                   histogram_count_below(&guessed->totals, sure->lowest_threshold_ns + 1);
    }
    return service_messages(guessed);
}

static void warn_of_pools(struct summary *summary)
{
    uint64_t pooled = 0;
    for (size_t i = 0; i < summary->service_count; i++)
        if (summary->services[i]->entry->pool)
            pooled += service_messages(summary->services[i]);
    struct error warning;
    error_set(&warning,
              "there were more than %d services, so only the busiest have their names, and %s of "
              "the messages are pooled; those include the first few of any service that displaced "
              "a quieter one",
              SERVICES_NAMED_MAX, format_count(pooled).text);
    if (pooled)
        add_note(summary, NOTE_WARNING, warning.text);
}

void summary_finish(struct summary *summary)
{
    warn_of_pools(summary);
    struct timer_ticks ticks = {tick_of(summary, "host." FACT_TICK),
                                tick_of(summary, "peer." FACT_TICK)};
    for (size_t i = 0; i < summary->service_count && !summary->failed; i++) {
        struct service_summary *service = summary->services[i];
        if (service->is_guessed) {
            summary->failed |= !histogram_merge(&summary->guessed.totals, &service->totals);
            summary->guessed.doubtful += count_doubtful(summary, service);
            continue;
        }
        summary->failed |= !histogram_merge(&summary->totals, &service->totals);
        summary->failed |= !stage_table_merge(&summary->stages, &service->stages);
        summary->failed |= !patterns_finish(&service->patterns, &service->totals, ticks);
        summary->failed |= service->operations && !operation_table_finish(service->operations);
    }
    qsort(summary->causes, summary->cause_count, sizeof(summary->causes[0]), by_excess);
    findings_finish(&summary->findings);
    summary->failed |= summary->findings.failed;
}

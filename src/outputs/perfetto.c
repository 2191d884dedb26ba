#include "outputs/perfetto.h"

#include <inttypes.h>
#include <stdio.h>

#include "analysis/waterfall.h"
#include "outputs/json_writer.h"
#include "outputs/text.h"

#define OPENING "{\"traceEvents\":["
#define LANES_MAX 4096
/* Readers hold microseconds in a double, which keeps every nanosecond only below this. */
#define EXACT_NS (INT64_C(1000000) * SECOND)
#define ZERO_STEP_NS (10000 * SECOND)

/* Slices on one track must not overlap, so messages in flight together take different lanes. */
enum track {
    TRACK_MESSAGES,
    TRACK_STAGES,
    TRACK_EVIDENCE, /* and as many after it as overlap */
    TRACKS_A_LANE = 32,
};
_Static_assert(TRACK_EVIDENCE + MESSAGE_EVIDENCE_MAX <= TRACKS_A_LANE, "too few tracks");

struct lane {
    int64_t number; /* from 1 */
    int64_t end_ns;
    uint32_t named_tracks;
};

struct lanes {
    size_t count;
    int64_t opened;
    struct lane each[LANES_MAX];
};

/* Where a message is being written. */
struct placement {
    struct perfetto *perfetto;
    struct buffer *out;
    int64_t process, start_ns;
    struct lane *lane;
    bool is_instant; /* it has one stamp, and no length */
};

/* When all are busy, one is left for good, and a new one takes its place. */
static struct lane *find_lane(struct lanes *lanes, int64_t start_ns)
{
    for (size_t i = 0; i < lanes->count; i++)
        if (lanes->each[i].end_ns <= start_ns)
            return &lanes->each[i];
    struct lane *lane = &lanes->each[lanes->opened % LANES_MAX];
    lanes->count += lanes->count < LANES_MAX;
    *lane = (struct lane){.number = ++lanes->opened};
    return lane;
}

/* Leaves the event open. `track` is negative for the whole process. */
static void open_event(const struct placement *place, const char *name, const char *phase,
                       int track)
{
    put_word(place->out, place->perfetto->begun ? ",\n{" : OPENING "\n{");
    place->perfetto->begun = true;
    json_string(place->out, "name", name);
    json_string(place->out, "ph", phase);
    json_number(place->out, "pid", place->process);
    json_number(place->out, "tid", track < 0 ? 0 : place->lane->number * TRACKS_A_LANE + track);
}

static void put_name(const struct placement *place, int track, const char *name)
{
    open_event(place, track < 0 ? "process_name" : "thread_name", "M", track);
    json_open(place->out, "args", "{");
    json_string(place->out, "name", name);
    put_word(place->out, "}}");
}

static void name_track(const struct placement *place, int track)
{
    static const char *const names[] = {"messages", "stages", "evidence"};
    if (place->lane->named_tracks >> track & 1)
        return;
    place->lane->named_tracks |= 1U << track;
    struct label name;
    snprintf(name.text, sizeof(name.text), "lane %" PRId64 " %s", place->lane->number,
             names[min_i64(track, TRACK_EVIDENCE)]);
    put_name(place, track, name.text);
    open_event(place, "thread_sort_index", "M", track);
    json_open(place->out, "args", "{");
    json_number(place->out, "sort_index", place->lane->number * TRACKS_A_LANE + track);
    put_word(place->out, "}}");
}

static void put_microseconds(struct buffer *out, const char *name, int64_t ns)
{
    uint64_t size = ns < 0 ? 0 - (uint64_t)ns : (uint64_t)ns;
    json_key(out, name);
    if (ns < 0)
        put_word(out, "-");
    buffer_decimal(out, (int64_t)(size / 1000));
    const char fraction[] = {'.', (char)('0' + size / 100 % 10), (char)('0' + size / 10 % 10),
                             (char)('0' + size % 10)};
    buffer_add(out, fraction, sizeof(fraction));
}

/*
 * A reader that adds in doubles may find that a slice ends just inside the next, and hide one. Such
 * a slice is given 0.2 ns less, which rounds back to the same nanosecond.
 */
static void put_times(struct buffer *out, int64_t start_ns, int64_t ns)
{
    bool overshoots = (double)start_ns / 1e3 + (double)ns / 1e3 > (double)(start_ns + ns) / 1e3;
    put_microseconds(out, "ts", start_ns);
    put_microseconds(out, "dur", ns - overshoots);
    put_word(out, overshoots ? "8" : "");
}

/* Leaves the slice and its arguments open. */
static void open_slice(const struct placement *place, int track, const char *category,
                       const char *name, struct extent extent)
{
    name_track(place, track);
    open_event(place, name, place->is_instant ? "i" : "X", track);
    json_string(place->out, "cat", category);
    if (place->is_instant)
        put_microseconds(place->out, "ts", place->start_ns);
    else
        put_times(place->out, place->start_ns + extent.start_ns, extent.end_ns - extent.start_ns);
    json_open(place->out, "args", "{");
}

static void put_whole(const struct placement *place, const struct judged *judged,
                      const struct summary *so_far)
{
    struct buffer *out = place->out;
    const struct message *message = judged->message;
    const struct origin *origin = &message->origin;
    const struct verdict *verdict = judged->verdict;
    const char *operation = message->operation.name;
    char name[OPERATION_SIZE + 64];
    if (verdict)
        snprintf(name, sizeof(name), "spike: %s%s%s", cause_info(verdict->main.cause)->name,
                 operation ? ", " : "", operation ? operation : "");
    else
        snprintf(name, sizeof(name), "%s%s", message_is_guessed(message) ? "guessed " : "",
                 operation ? operation : kind_info(origin->kind)->one);
    open_slice(place, TRACK_MESSAGES, "message", name, (struct extent){0, message->total_ns});
    json_count(out, "number", judged->number);
    if (so_far->has_clock)
        json_string(out, "time",
                    format_wall_time(message->start_ns + so_far->realtime_offset_ns).text);
    if (origin->flow.transport) {
        json_string(out, "local", endpoint_name(&origin->flow.local).text);
        json_string(out, "remote", endpoint_name(&origin->flow.remote).text);
    }
    if (origin->pid) {
        json_number(out, "pid", origin->pid);
        json_number(out, "tid", origin->tid);
    }
    json_count(out, "bytes", message->bytes);
    json_count(out, "reply_bytes", message->reply_bytes);
    if (message->link)
        json_string(out, "link", link_name(message->link));
    json_string(out, "outcome", outcome_name(message->outcome));
    if (operation || message->operation.protocol || message->parent)
        json_request(out, message);
    if (verdict) {
        json_blame(out, &verdict->main);
        json_number(out, "excess_ns", verdict->excess_ns);
        json_count(out, "episode", verdict->episode);
        json_boolean(out, "inherited", verdict->main.inherited);
        json_chain(out, verdict);
    }
    put_word(out, "}}");
}

static void put_stages(const struct placement *place, const struct message *message)
{
    for (size_t i = 0; i < message->stage_count; i++) {
        const struct stage *stage = &message->stages[i];
        open_slice(place, TRACK_STAGES, "stage", stage_name(stage).text, stage_extent(message, i));
        json_string(place->out, "side", side_info(stage->side)->name);
        if (stage->flags & STAGE_RELATIVE)
            json_boolean(place->out, "relative", true);
        if (stage->flags & STAGE_BOUNDED)
            json_number(place->out, "bound_ns", message->bound_ns);
        put_word(place->out, "}}");
    }
}

static void put_evidence(const struct placement *place, const struct message *message)
{
    int64_t track_ends[MESSAGE_EVIDENCE_MAX] = {0};
    for (size_t i = 0; i < message->evidence_count; i++) {
        const struct evidence *evidence = &message->evidence[i];
        struct extent extent;
        bool has_window = evidence_extent(message, evidence, &extent);
        int row = 0;
        while (track_ends[row] > extent.start_ns)
            row++;
        track_ends[row] = extent.end_ns;

        struct culprit_text culprit;
        open_slice(place, TRACK_EVIDENCE + row, "evidence", cause_info(evidence->cause)->name,
                   extent);
        json_number(place->out, "ns", evidence->ns);
        json_string(place->out, "host", (evidence->flags & EVIDENCE_ON_PEER) ? "peer" : "local");
        json_string(place->out, "culprit", evidence_culprit_text(evidence, &culprit));
        json_number_or_null(place->out, "cpu", evidence->cpu, evidence->cpu >= 0);
        json_boolean(place->out, "estimated", evidence->flags & EVIDENCE_ESTIMATED);
        json_boolean(place->out, "window_recorded", has_window);
        if (evidence->flags & EVIDENCE_INHERITED)
            json_boolean(place->out, "inherited", true);
        if (evidence->reason || evidence->stack)
            json_detail(place->out, evidence->reason, evidence->stack);
        if (evidence->holder.tid)
            json_holder(place->out, &evidence->holder, 0);
        put_word(place->out, "}}");
    }
}

void perfetto_message(struct perfetto *perfetto, struct buffer *out, const struct judged *judged,
                      const struct summary *so_far)
{
    const struct message *message = judged->message;
    if (!perfetto->begun && message->start_ns >= EXACT_NS)
        perfetto->zero_ns = (message->start_ns / ZERO_STEP_NS - 1) * ZERO_STEP_NS;
    struct placement place = {perfetto, out,
                              .process = (int64_t)summary_service(judged->service)->number,
                              .start_ns = message->start_ns - perfetto->zero_ns,
                              .is_instant = !message_has_total(message)};
    static const struct service_state state = {.size = sizeof(struct lanes)};
    struct lanes *lanes = service_attach(judged->service, &state);
    if (!lanes) {
        out->failed = true;
        return;
    }
    if (!lanes->opened) {
        char name[256];
        snprintf(name, sizeof(name), "%s %s", kind_info(message->origin.kind)->name,
                 judged->service->name ? judged->service->name : "");
        put_name(&place, -1, name);
    }
    place.lane = find_lane(lanes, message->start_ns);
    place.lane->end_ns = message_end(message);
    put_whole(&place, judged, so_far);
    put_stages(&place, message);
    put_evidence(&place, message);
}

void perfetto_finish(struct perfetto *perfetto, struct buffer *out, const struct summary *summary)
{
    put_word(out, perfetto->begun ? "" : OPENING);
    buffer_printf(out, "\n],\"displayTimeUnit\":\"ns\",\"otherData\":{\"zero_ns\":\"%" PRId64 "\"",
                  perfetto->zero_ns);
    for (size_t i = 0; i < summary->fact_count; i++)
        json_string(out, summary->facts[i].key, summary->facts[i].value);
    put_word(out, "}}\n");
}

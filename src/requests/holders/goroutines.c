#include "requests/holders/goroutines.h"

#include <stdlib.h>

#include "activity/wakeups.h"
#include "requests/holders/go_records.h"

#define GOROUTINES_MAX 131072
#define OPENED_MAX 64
/* A goroutine that holds no request is kept so long after it was seen; longer if it was parked. */
#define QUIET_KEPT_NS SECOND
#define PARKED_KEPT_NS (120 * SECOND)
/* Of a thread's latest goroutines, so many may have passed a request on. */
#define HAND_OVERS_MAX 8

struct handler {
    struct hash_link link;
    struct request_ref request;
    uint32_t pid;
    uint64_t id;
};

struct goroutines *goroutines_new(struct activity *activity, struct names *names,
                                  const struct lookups *host)
{
    struct goroutines *goroutines = malloc(sizeof(*goroutines));
    if (goroutines)
        *goroutines = (struct goroutines){activity, names, .host = host};
    return goroutines;
}

static void program_free(void *entry)
{
    timeline_free(&((struct go_program *)entry)->releases);
    free(entry);
}

static void goroutine_free(void *entry)
{
    struct goroutine *goroutine = entry;
    timeline_free(&goroutine->sightings);
    buffer_free(&goroutine->opened);
    free(goroutine);
}

void goroutines_free(struct goroutines *goroutines)
{
    if (!goroutines)
        return;
    hash_table_free(&goroutines->programs, program_free);
    hash_table_free(&goroutines->by_id, goroutine_free);
    hash_table_free(&goroutines->handlers, free);
    forget_stacks(goroutines, INT64_MAX);
    hash_table_free(&goroutines->stacks, NULL);
    free(goroutines);
}

/* Returns a zeroed entry, or NULL. */
static void *add_entry(struct hash_table *table, size_t size, uint32_t hash, size_t count_max)
{
    struct hash_link *entry = table->count < count_max ? calloc(1, size) : NULL;
    if (entry)
        hash_table_add(table, entry, hash);
    return entry;
}

struct go_program *find_program(const struct goroutines *goroutines, uint32_t pid)
{
    return hash_table_first(&goroutines->programs, pid);
}

static uint32_t hash_of(uint32_t pid, uint64_t id)
{
    return hash_u64(id ^ (uint64_t)pid << 40);
}

struct goroutine *find_goroutine(const struct goroutines *goroutines, uint32_t pid, uint64_t id)
{
    struct goroutine *found = hash_table_first(&goroutines->by_id, hash_of(pid, id));
    while (found && (found->id != id || found->pid != pid))
        found = hash_table_next(&found->link);
    return found;
}

struct goroutine *find_handler(const struct goroutines *goroutines, uint64_t serial)
{
    const struct handler *found = hash_table_first(&goroutines->handlers, (uint32_t)serial);
    while (found && found->request.serial != serial)
        found = hash_table_next(&found->link);
    return found ? find_goroutine(goroutines, found->pid, found->id) : NULL;
}

struct goroutine *find_reader(const struct goroutines *goroutines, uint32_t pid, uint64_t serial)
{
    const struct go_program *program = find_program(goroutines, pid);
    struct goroutine *found = find_handler(goroutines, serial);
    if (!found && program)
        found = find_goroutine(goroutines, pid, program->readers[serial % GO_READERS_MAX]);
    return serial && found && found->request.serial == serial ? found : NULL;
}

/* What was seen just before a socket call; or NULL. */
static void *seen_at_call(const struct timeline *timeline, int64_t time_ns)
{
    uint64_t at = timeline_seek(timeline, time_ns - 1);
    struct span *seen = at < timeline->count ? timeline_at(timeline, at) : NULL;
    return seen && seen->end_ns == time_ns ? seen : NULL;
}

struct tenant *tenant_at_call(struct thread_record *thread, int64_t time_ns)
{
    return thread ? seen_at_call(thread_log(thread, LOG_GOROUTINES), time_ns) : NULL;
}

/* An interrupt's event can come before that of the call which it interrupted. NULL without memory.
 */
static void *add_instant(struct timeline *timeline, size_t size, int64_t time_ns)
{
    if (!timeline_add(timeline, size, time_ns, time_ns + 1))
        return NULL;
    uint64_t at = timeline->count - 1;
    for (; at > timeline->first; at--) {
        const struct span *before = timeline_at(timeline, at - 1);
        if (before->start_ns <= time_ns)
            break;
        memcpy(timeline_at(timeline, at), before, size);
    }
    struct span *place = timeline_at(timeline, at);
    *place = instant(time_ns);
    return place;
}

/* One that is new holds what its parent does. An old one may outlive many of its parent's. */
static struct goroutine *see_goroutine(struct goroutines *goroutines, uint32_t pid, uint64_t id,
                                       uint64_t parent_id, int64_t now_ns)
{
    struct goroutine *goroutine = find_goroutine(goroutines, pid, id);
    if (!goroutine) {
        const struct goroutine *parent = find_goroutine(goroutines, pid, parent_id);
        goroutine =
            add_entry(&goroutines->by_id, sizeof(*goroutine), hash_of(pid, id), GOROUTINES_MAX);
        if (!goroutine)
            return NULL;
        goroutine->id = id;
        goroutine->pid = pid;
        if (parent && parent->opened.size <= sizeof(parent->request))
            goroutine->request = parent->request;
    }
    goroutine->seen_ns = now_ns;
    return goroutine;
}

/* A reader that starts one goroutine for each new request starts them in that order. */
static void add_children(struct goroutines *goroutines, const struct trace_goroutine *event)
{
    struct goroutine *parent = find_goroutine(goroutines, event->pid, event->id);
    const struct sighting *last = parent ? timeline_last(&parent->sightings) : NULL;
    if (!last || parent->opened.size != event->children.count * sizeof(struct request_ref))
        return;
    for (uint32_t i = 0; i < event->children.count; i++) {
        struct request_ref request = ((const struct request_ref *)parent->opened.data)[i];
        struct goroutine *child = see_goroutine(goroutines, event->pid, go_child_id(event, i), 0,
                                                (int64_t)event->header.time_ns);
        struct handler *handler = child ? add_entry(&goroutines->handlers, sizeof(*handler),
                                                    (uint32_t)request.serial, GOROUTINES_MAX)
                                        : NULL;
        if (!handler)
            break;
        *handler = (struct handler){handler->link, request, child->pid, child->id};
        child->request = request;
        child->born_ns = (int64_t)event->header.time_ns;
    }
    parent->opened.size = 0;
    parent->request = (struct request_ref){0};
}

static void add_tenant(const struct goroutines *goroutines, struct go_program *program,
                       const struct trace_goroutine *event, struct request_ref request,
                       bool has_replied)
{
    int64_t now_ns = (int64_t)event->header.time_ns;
    struct thread_record *thread = activity_thread(goroutines->activity, event->header.tid);
    struct timeline *log = thread ? thread_log(thread, LOG_GOROUTINES) : NULL;
    if (!log)
        return;
    if (!log->count)
        program->tids[program->thread_count++ % GO_THREADS_MAX] = event->header.tid;
    log->needed_ns = thread_log(thread, LOG_SOCKET_CALLS)->needed_ns;
    struct tenant *tenant = add_instant(log, sizeof(*tenant), now_ns);
    if (tenant)
        *tenant = (struct tenant){tenant->span,
                                  event->id,
                                  request,
                                  event->time_slice,
                                  event->stack,
                                  event->collector,
                                  event->header.flags == SEEN_RUNNING,
                                  .has_replied = has_replied};
}

static void add_sighting(struct goroutine *goroutine, const struct trace_goroutine *event)
{
    struct sighting *sighting =
        add_instant(&goroutine->sightings, sizeof(*sighting), (int64_t)event->header.time_ns);
    if (sighting)
        *sighting = (struct sighting){sighting->span,
                                      (int64_t)event->unchanged_ns,
                                      (int64_t)event->sleep_end_ns,
                                      event->object,
                                      event->stack,
                                      event->header.tid,
                                      .kind = event->header.flags,
                                      .has_gap = event->has_gap};
}

static bool is_same_slice(struct thread_record *thread, const struct tenant *earlier,
                          const struct tenant *later)
{
    /* A goroutine that a timer wakes takes over the time slice of whichever ran last. */
    return earlier->time_slice && earlier->time_slice == later->time_slice &&
           !thread_slept(thread, (struct span){earlier->span.start_ns, later->span.start_ns});
}

/* Before Go 1.21 a goroutine does not say. One that is new in another's time slice is taken for its
 * child. */
static uint64_t parent_of(const struct goroutines *goroutines, const struct trace_goroutine *event)
{
    struct thread_record *thread = event->header.flags == SEEN_RUNNING && !event->parent
                                       ? activity_thread(goroutines->activity, event->header.tid)
                                       : NULL;
    const struct tenant *last = thread ? timeline_last(thread_log(thread, LOG_GOROUTINES)) : NULL;
    struct tenant now = {instant((int64_t)event->header.time_ns), .time_slice = event->time_slice};
    return last && last->id < event->id && is_same_slice(thread, last, &now) ? last->id
                                                                             : event->parent;
}

/* What it had been parked on until its latest sighting; or 0. */
static uint64_t just_awaited(const struct goroutine *goroutine)
{
    const struct timeline *sightings = &goroutine->sightings;
    for (uint64_t at = sightings->count; at > sightings->first + 1; at--) {
        const struct sighting *earlier = timeline_at(sightings, at - 2);
        if (earlier->kind != SEEN_RUNNABLE && earlier->kind != SEEN_AWAKE)
            return earlier->kind == SEEN_PARKED ? earlier->object : 0;
    }
    return 0;
}

static void add_release(struct go_program *program, const struct tenant *by, uint32_t tid,
                        uint64_t object)
{
    struct release *release = add_instant(&program->releases, sizeof(*release), by->span.start_ns);
    if (release)
        *release = (struct release){release->span, object, by->id, by->request, tid, by->stack};
}

void goroutines_add(const struct holders *holders, const struct trace_goroutine *event)
{
    struct goroutines *goroutines = holders->goroutines;
    int64_t now_ns = (int64_t)event->header.time_ns;
    uint8_t kind = event->header.flags;
    struct go_program *program = find_program(goroutines, event->pid);
    if (!program &&
        !(program = add_entry(&goroutines->programs, sizeof(*program), event->pid, GOROUTINES_MAX)))
        return;
    program->pid = event->pid;
    program->seen_ns = now_ns;
    if (kind == SEEN_AS_PARENT) {
        add_children(goroutines, event);
        return;
    }
    struct goroutine *goroutine = event->id ? see_goroutine(goroutines, event->pid, event->id,
                                                            parent_of(goroutines, event), now_ns)
                                            : NULL;
    enum request_state state =
        goroutine ? holders->look_up(goroutine->request).state : REQUEST_GONE;
    struct request_ref request = {0};
    if (state == REQUEST_UNANSWERED || state == REQUEST_ANSWERING)
        request = goroutine->request;
    if (goroutine)
        add_sighting(goroutine, event);
    if (kind > SEEN_WAKING)
        return;
    add_tenant(goroutines, program, event, request, state != REQUEST_UNANSWERED);
    struct thread_record *thread = activity_thread(goroutines->activity, event->header.tid);
    const struct timeline *log = thread ? thread_log(thread, LOG_GOROUTINES) : NULL;
    const struct tenant *tenant = log ? timeline_last(log) : NULL;
    if (!tenant || !goroutine || tenant->id != event->id)
        return;
    const struct tenant *before =
        log->count - log->first > 1 ? timeline_at(log, log->count - 2) : NULL;
    uint64_t awaited = just_awaited(goroutine);
    if (awaited && before && before->id && before->id != tenant->id &&
        is_same_slice(thread, before, tenant))
        add_release(program, before, event->header.tid, awaited);
    if (event->object)
        add_release(program, tenant, event->header.tid, event->object);
}

static void note_served(struct go_program *program, struct goroutine *goroutine,
                        const struct socket_call *call)
{
    struct sighting *sighting = seen_at_call(&goroutine->sightings, call->span.start_ns);
    uint64_t serial = call->request.serial;
    if (!sighting)
        return;
    if (call->kind == CALL_READ && !sighting->served)
        goroutine->opened.size = 0;
    sighting->served = !sighting->served || sighting->served == serial ? serial : SEVERAL_REQUESTS;
    if (call->kind != CALL_READ)
        return;
    if (goroutine->request.serial != serial)
        goroutine->sightings.needed_ns = call->span.start_ns - 1;
    goroutine->request = call->request;
    program->readers[serial % GO_READERS_MAX] = goroutine->id;
    if (serial > program->newest_serial &&
        goroutine->opened.size < OPENED_MAX * sizeof(call->request))
        buffer_add(&goroutine->opened, &call->request, sizeof(call->request));
    program->newest_serial = serial > program->newest_serial ? serial : program->newest_serial;
}

void goroutines_add_call(const struct holders *holders, struct thread_record *thread,
                         const struct socket_call *call)
{
    struct tenant *tenant = tenant_at_call(thread, call->span.start_ns);
    if (!tenant)
        return;
    uint32_t pid = thread_culprit(thread).pid;
    struct go_program *program = find_program(holders->goroutines, pid);
    struct goroutine *goroutine = find_goroutine(holders->goroutines, pid, tenant->id);
    if (goroutine && call->made_as != CALL_READ)
        goroutine->has_sent = true;
    if (!call->request.serial)
        return;
    tenant->request = call->request;
    tenant->has_replied = call->kind == CALL_REPLY;
    if (program && goroutine && call->is_served)
        note_served(program, goroutine, call);
}

bool goroutines_handed_on(struct thread_record *thread, struct span calls)
{
    const struct tenant *earlier = tenant_at_call(thread, calls.start_ns);
    const struct tenant *later = tenant_at_call(thread, calls.end_ns);
    return earlier && later && is_same_slice(thread, earlier, later);
}

struct found_request goroutines_find_request(const struct holders *holders, struct task task,
                                             int64_t time_ns)
{
    const struct tenant *caller = tenant_at_call(task.thread, time_ns);
    if (!caller)
        return task.provider->find_request(holders, task, time_ns);
    const struct timeline *log = thread_log(task.thread, LOG_GOROUTINES);
    uint64_t end = timeline_seek(log, time_ns);
    for (uint64_t at = end; at > log->first && end - at < HAND_OVERS_MAX; at--) {
        const struct tenant *tenant = timeline_at(log, at - 1);
        if (tenant != caller && !is_same_slice(task.thread, tenant, caller))
            break;
        enum request_state state = holders->look_up(tenant->request).state;
        if (state == REQUEST_UNANSWERED || (state == REQUEST_ANSWERING && tenant == caller))
            return (struct found_request){tenant->request, state == REQUEST_ANSWERING};
        if (tenant->request.serial)
            break;
    }
    return (struct found_request){0};
}

struct sweep {
    const struct holders *holders;
    int64_t now_ns;
};

static bool free_goroutine_if_stale(void *context, void *entry)
{
    const struct sweep *sweep = context;
    const struct goroutine *goroutine = entry;
    const struct sighting *last = timeline_last(&goroutine->sightings);
    bool lives_on = last && last->kind == SEEN_PARKED;
    if (sweep->now_ns - goroutine->seen_ns < (lives_on ? PARKED_KEPT_NS : QUIET_KEPT_NS) ||
        sweep->holders->look_up(goroutine->request).state != REQUEST_GONE)
        return false;
    goroutine_free(entry);
    return true;
}

static bool free_handler_if_stale(void *context, void *entry)
{
    const struct sweep *sweep = context;
    if (sweep->holders->look_up(((struct handler *)entry)->request).state != REQUEST_GONE)
        return false;
    free(entry);
    return true;
}

static bool free_program_if_stale(void *context, void *entry)
{
    const struct sweep *sweep = context;
    const struct go_program *program = entry;
    if (sweep->now_ns - program->seen_ns < PARKED_KEPT_NS ||
        activity_thread(sweep->holders->activity, program->tids[0]))
        return false;
    program_free(entry);
    return true;
}

void goroutines_sweep(const struct holders *holders, int64_t now_ns)
{
    struct goroutines *goroutines = holders->goroutines;
    struct sweep sweep = {holders, now_ns};
    hash_table_sweep(&goroutines->by_id, free_goroutine_if_stale, &sweep);
    hash_table_sweep(&goroutines->handlers, free_handler_if_stale, &sweep);
    forget_stacks(goroutines, now_ns - PARKED_KEPT_NS);
    hash_table_sweep(&goroutines->programs, free_program_if_stale, &sweep);
}

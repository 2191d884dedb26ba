/*
 * Nothing shows which request a job is for, so the request is followed back from its reply. The
 * loop's round that sent it must be one in which a job ended. That job began in an earlier round,
 * which may have seen the end of another, and so on back to the read or to a full pool. Unless this
 * accounts for most of the wait, the jobs may be a coincidence, and none is charged.
 */
#include "requests/holders/hand_backs.h"

#include "requests/holders/jobs.h"

#define WORKERS_MAX 64
/* Workers are looked for this far before the wait, and as long again as it lasted. */
#define LOOK_BACK_NS (20 * MILLISECOND)
#define WAKEUPS_MAX 8192
/* A stream may go through the pool in many pieces. */
#define JOBS_MAX 512
/* Jobs that take no effort are in every round of a busy loop, so a run of them proves nothing. */
#define LIGHT_STEPS_MAX 6
#define SHORT_JOB_NS (200 * MICROSECOND)
/* From a job's last sleep to its result, and from there to the worker's next sleep. */
#define AFTER_SLEEP_NS MILLISECOND
#define TAIL_NS (100 * MICROSECOND)
/* A large job takes one such part of the wait. It counts only if few small ones came after it. */
#define LARGE_PART 8
#define SMALL_STEPS_MAX 5
#define ROUND_CALLS_MAX 256

struct trail {
    const struct search *search;
    struct task loop;
    int64_t read_ns;
    size_t worker_count, step_count;
    struct worker {
        struct task task;
        uint32_t replies;    /* how often the first thing that it woke the loop for was a reply */
        bool is_for_one_job; /* nothing shows that it is of a pool that others wait for */
    } workers[WORKERS_MAX];
    /* The request's own jobs, latest first. */
    struct step {
        uint32_t worker;
        struct span span;
    } steps[JOBS_MAX];
    int64_t full_until_ns; /* if not 0, it waited for a worker until then */
};

/* From where the loop's poll returned. */
struct round {
    struct span span;
    uint32_t waker_tid; /* 0 unless a thread of its own woke it */
    bool is_for_timer;
    int64_t previous_end_ns; /* 0 for none within the wait */
    int64_t idle_after_ns;   /* so much at the end of the span was a poll again */
};

struct ended_job {
    struct job job;
    uint32_t worker;
    bool is_anothers;
};

/* The end of the loop's last wait for events in the window, or NULL. */
static const struct wakeup *last_poll(struct wakeups *wakeups, struct task loop, struct span window)
{
    const struct wakeup *woken;
    *wakeups = wakeups_back_over(loop.thread, window);
    while ((woken = wakeups_previous(wakeups)) != NULL && !woken->is_poll)
        ;
    return woken;
}

/* The loop's first call after that time, if it is a reply and came before the loop next waited. */
static const struct socket_call *reply_after(struct task loop, int64_t time_ns)
{
    const struct socket_call *call = call_at(loop, timeline_seek(loop.calls, time_ns));
    struct wakeups later;
    return call && call->kind == CALL_REPLY &&
                   !last_poll(&later, loop, (struct span){time_ns + 1, call->span.start_ns})
               ? call
               : NULL;
}

/* Its place in the list, or else the list's end. */
static size_t find_worker(const struct trail *trail, uint32_t tid)
{
    size_t at = 0;
    while (at < trail->worker_count && trail->workers[at].task.id != tid)
        at++;
    return at;
}

/* The threads that have lately woken the loop from its poll. */
static void list_workers(struct trail *trail)
{
    struct span wait = trail->search->wait;
    struct wakeups wakeups = wakeups_back_over(
        trail->loop.thread, (struct span){wait.start_ns - span_length(wait) - LOOK_BACK_NS,
                                          wait.end_ns + LOOK_BACK_NS});
    const struct wakeup *woken;
    for (int left = WAKEUPS_MAX;
         left > 0 && (woken = wakeups_previous_by_sibling(&wakeups, SIZE_MAX)) != NULL; left--) {
        struct worker *worker = trail->workers + find_worker(trail, woken->waker_tid);
        if (!woken->is_poll || worker == trail->workers + WORKERS_MAX)
            continue;
        if (worker == trail->workers + trail->worker_count) {
            *worker =
                (struct worker){.task = task_of(trail->search->request->holders, woken->waker_tid)};
            trail->worker_count += worker->task.thread != NULL;
        }
        worker->replies += worker->replies < 2 && reply_after(trail->loop, woken->time_ns);
    }
}

/* Whether the loop woke it for work after the read. A sleep through a poll is for no lock of the
 * loop's. */
static bool was_given_work(const struct trail *trail, struct task thread)
{
    struct wakeups wakeups = wakeups_over(thread.thread, instant(trail->read_ns)), polls;
    const struct wakeup *woken = wakeups_next(&wakeups);
    return woken && woken->waker_tid == trail->loop.id && woken->time_ns >= trail->read_ns &&
           last_poll(&polls, trail->loop, (struct span){woken->slept_ns, woken->time_ns});
}

/* A result that finds the loop awake ends no poll, but the two meet at a lock, such as the GIL. */
static void list_workers_met(struct trail *trail)
{
    struct wakeups wakeups = wakeups_back_over(trail->loop.thread, trail->search->wait);
    for (const struct wakeup *woken; trail->worker_count < WORKERS_MAX &&
                                     (woken = wakeups_previous(&wakeups)) != NULL &&
                                     !woken->is_poll;) {
        if (!woken->is_by_sibling || find_worker(trail, woken->waker_tid) < trail->worker_count)
            continue;
        struct task task = task_of(trail->search->request->holders, woken->waker_tid);
        if (task.thread && was_given_work(trail, task))
            trail->workers[trail->worker_count++] = (struct worker){task, .is_for_one_job = true};
    }
}

/* When the loop last had to do with the request, before the wait. */
static int64_t read_time(const struct search *search, struct task loop)
{
    uint64_t end = timeline_seek(loop.calls, search->wait.start_ns + 1);
    const struct socket_call *call;
    for (uint64_t at = end; end - at < 2 && (call = call_at(loop, at - 1)) != NULL; at--)
        if (call->request.serial == search->request->serial)
            return call->span.start_ns;
    return search->wait.start_ns;
}

static void keep_longer(struct ended_job *found, struct job job)
{
    if (span_length(job.span) > span_length(found->job.span))
        found->job = job;
}

/* The longest of a worker's jobs that can have ended within the round. */
static struct ended_job ended_in(const struct trail *trail, uint32_t index, struct span round,
                                 uint32_t waker_tid)
{
    struct task worker = trail->workers[index].task, loop = trail->loop;
    struct ended_job found = {.worker = index};
    int64_t since_ns = trail->read_ns - LOOK_BACK_NS;
    if (worker.id == waker_tid)
        keep_longer(&found, job_until(worker, loop, since_ns, round.start_ns));
    /* With the loop awake, it wakes nobody. It goes idle, or on to the next after a sleep. */
    struct wakeups wakeups =
        wakeups_over(worker.thread, (struct span){round.start_ns - AFTER_SLEEP_NS, round.end_ns});
    for (const struct wakeup *woken; (woken = wakeups_next(&wakeups)) != NULL;) {
        struct span after = {max_i64(woken->time_ns, round.start_ns), round.end_ns};
        int64_t ran_ns =
            time_running(worker.thread, (struct span){woken->time_ns, round.start_ns}).ns;
        if (woken->time_ns - woken->slept_ns >= max_i64(SHORT_JOB_NS, ran_ns * LARGE_PART) &&
            !is_idle_sleep(worker, loop, woken) && time_running(worker.thread, after).ns)
            keep_longer(&found, job_until(worker, loop, since_ns, after.start_ns));
    }
    struct job job;
    for (int64_t at_ns = round.start_ns; job_from(worker, loop, at_ns, round.end_ns, &job) &&
                                         (at_ns = job.span.end_ns) != STILL_GOING;) {
        /* It may have lost its CPU with the result given, and only the way to its sleep left. */
        struct span rest = {round.end_ns, at_ns};
        if (span_length(rest) &&
            (time_running(worker.thread, rest).ns > TAIL_NS || thread_slept(worker.thread, rest)))
            break;
        int64_t ran_ns = time_running(worker.thread, span_shared(job.span, round)).until_ns;
        if (ran_ns)
            keep_longer(&found, job_until(worker, loop, since_ns, ran_ns));
    }
    return found;
}

/* Results come back in the order that their jobs end, and no job begins before its request's read.
 */
static void mark_others(const struct trail *trail, struct ended_job *jobs, size_t count,
                        struct span round)
{
    bool is_paired[WORKERS_MAX] = {0};
    /* A short request is often answered just as one of many pieces of a long one ends. */
    int64_t large_ns = max_i64(SHORT_JOB_NS, span_length(trail->search->wait) / LARGE_PART);
    uint64_t first = timeline_seek(trail->loop.calls, round.start_ns), serial = 0;
    const struct socket_call *call;
    for (uint64_t at = first;
         at < first + ROUND_CALLS_MAX && (call = call_at(trail->loop, at)) != NULL &&
         call->span.start_ns < round.end_ns;
         at++) {
        if (call->kind != CALL_REPLY || call->request.serial == serial)
            continue;
        serial = call->request.serial;
        size_t best = count;
        for (size_t i = 0; i < count; i++) {
            struct span span = jobs[i].job.span;
            if (!is_paired[i] && span_length(span) >= large_ns &&
                ready_time(call) <= span.start_ns + TAIL_NS &&
                (best == count || span.end_ns < jobs[best].job.span.end_ns))
                best = i;
        }
        if (best < count) {
            is_paired[best] = true;
            jobs[best].is_anothers = serial != trail->search->request->serial;
        }
    }
    /* Just before, it may have done a short job whose end was not seen. */
    for (struct ended_job *each = jobs; each < jobs + count; each++) {
        struct span before = {each->job.span.start_ns, trail->read_ns};
        const struct thread_record *thread = trail->workers[each->worker].task.thread;
        each->is_anothers |=
            each->job.span.end_ns <= trail->read_ns ||
            (span_length(before) > SHORT_JOB_NS &&
             (time_running(thread, before).ns > SHORT_JOB_NS || thread_slept(thread, before)));
    }
}

static int64_t time_busy(const struct trail *trail, struct task worker, struct span wait)
{
    int64_t ns = 0;
    struct job job;
    for (int64_t at_ns = wait.start_ns;
         at_ns < wait.end_ns && job_from(worker, trail->loop, at_ns, wait.end_ns, &job);
         at_ns = job.span.end_ns)
        ns += span_length(span_shared(job.span, wait));
    return ns;
}

static bool was_busy(const struct trail *trail, const struct worker *worker, struct span wait)
{
    return !worker->is_for_one_job &&
           time_busy(trail, worker->task, wait) * 4 >= span_length(wait) * 3;
}

/* A thread that is idle, and seldom has to do with replies, belongs to something else. */
static bool was_full(const struct trail *trail, uint32_t freed, int64_t until_ns)
{
    struct span wait = {trail->search->wait.start_ns, until_ns};
    if (span_length(wait) < SHORT_JOB_NS)
        return false;
    for (size_t i = 0; i < trail->worker_count; i++)
        if ((i == freed || trail->workers[i].replies >= 2) &&
            !was_busy(trail, &trail->workers[i], wait))
            return false;
    return true;
}

/* Adds what the request waited for in the round. Returns its own job there, or NULL. */
static const struct step *step_back(struct trail *trail, struct round round)
{
    struct ended_job jobs[WORKERS_MAX];
    const struct ended_job *longest = NULL, *own = NULL;
    size_t count = 0;
    for (uint32_t i = 0; i < trail->worker_count; i++) {
        jobs[count] = ended_in(trail, i, round.span, round.waker_tid);
        count += span_length(jobs[count].job.span) > 0;
    }
    mark_others(trail, jobs, count, round.span);
    for (const struct ended_job *each = jobs; each < jobs + count; each++) {
        int64_t ns = span_length(each->job.span);
        longest = !longest || ns > span_length(longest->job.span) ? each : longest;
        own = !each->is_anothers && (!own || ns > span_length(own->job.span)) ? each : own;
    }
    bool is_own_long = own && span_length(own->job.span) * 2 > span_length(longest->job.span);
    if (longest && !is_own_long && was_full(trail, longest->worker, longest->job.span.end_ns))
        trail->full_until_ns = longest->job.span.end_ns;
    if (!own || trail->full_until_ns)
        return NULL;
    trail->steps[trail->step_count++] = (struct step){own->worker, own->job.span};
    /* Other workers may be idle and not allowed to take it, as with libuv's look-ups of names. */
    struct span before = {trail->search->wait.start_ns, own->job.span.start_ns};
    bool came_next = own->job.was_queued && span_length(before) >= SHORT_JOB_NS &&
                     span_length(own->job.span) * LARGE_PART >= span_length(trail->search->wait) &&
                     was_busy(trail, &trail->workers[own->worker], before);
    if (came_next || was_full(trail, own->worker, before.end_ns))
        trail->full_until_ns = own->job.span.start_ns;
    return &trail->steps[trail->step_count - 1];
}

/* The loop's round that was under way then, or else its last. */
static struct round round_at(const struct trail *trail, int64_t time_ns)
{
    struct round round = {.span = {trail->search->wait.start_ns, time_ns}};
    /* A worker goes on to its next job while the loop that it has woken still waits for a CPU. */
    struct wakeups wakeups = wakeups_over(trail->loop.thread, instant(time_ns));
    const struct wakeup *woken = wakeups_next(&wakeups);
    if (woken && woken->is_poll && woken->time_ns > time_ns)
        round.idle_after_ns = time_ns - woken->slept_ns;
    if (!woken || !woken->is_poll || woken->time_ns > time_ns)
        woken = last_poll(&wakeups, trail->loop, round.span);
    if (woken) {
        round.span.start_ns = woken->time_ns;
        round.previous_end_ns = woken->slept_ns;
        round.is_for_timer = !woken->waker_tid && !woken->is_by_packet && !woken->is_waker_unseen;
        round.waker_tid = woken->is_by_sibling ? woken->waker_tid : 0;
    }
    return round;
}

/* As opposed to one that only waited for a CPU. */
static bool took_effort(const struct trail *trail, const struct step *step)
{
    const struct thread_record *thread = trail->workers[step->worker].task.thread;
    return span_length(step->span) >= SHORT_JOB_NS &&
           (time_running(thread, step->span).ns >= SHORT_JOB_NS ||
            thread_slept(thread, step->span));
}

/* Returns whether long jobs, or a full pool, leave little of the wait unexplained. */
static bool follow_back(struct trail *trail)
{
    struct span left = trail->search->wait;
    int64_t allowed_ns = span_length(left) / 4, large_ns = span_length(left) / LARGE_PART;
    bool has_long_job = false, has_effort = false;
    for (int light_steps = 0, small_steps = 0;
         light_steps < LIGHT_STEPS_MAX && trail->step_count < JOBS_MAX && span_length(left);) {
        struct round round = round_at(trail, left.end_ns);
        /* The request may have waited for that timer, whatever job happened to end then. */
        if (round.is_for_timer && !trail->step_count)
            return false;
        const struct step *step = step_back(trail, round);
        if (trail->full_until_ns)
            return true;
        allowed_ns -= round.idle_after_ns;
        light_steps++;
        small_steps++;
        if (!step) {
            /* In a stream of pieces, the loop may have got to a result one round late. */
            left.end_ns = round.span.start_ns;
            if (!has_effort || !round.previous_end_ns)
                break;
            allowed_ns -= left.end_ns - max_i64(round.previous_end_ns, left.start_ns);
            left.end_ns = round.previous_end_ns - 1;
            continue;
        }
        int64_t ns = span_length(span_shared(step->span, left));
        if (ns >= large_ns && small_steps > SMALL_STEPS_MAX)
            allowed_ns -= ns;
        else if (ns >= large_ns)
            small_steps = 0;
        if (took_effort(trail, step)) {
            has_effort = true;
            light_steps = 0;
        }
        has_long_job |= ns >= SHORT_JOB_NS;
        left.end_ns = step->span.start_ns;
    }
    return has_long_job && span_length(left) <= allowed_ns;
}

/* Whom the job was for, if the loop answered that as soon as it ended. */
static struct request_ref owner_of(const struct trail *trail, struct span job)
{
    const struct socket_call *reply =
        job.end_ns == STILL_GOING ? NULL : reply_after(trail->loop, job.end_ns);
    return reply && reply->request.serial != trail->search->request->serial &&
                   ready_time(reply) <= job.start_ns + TAIL_NS
               ? reply->request
               : (struct request_ref){0};
}

/* Returns the time of its ordinary jobs. */
static int64_t add_jobs(const struct trail *trail, struct search *search, struct task worker,
                        double share)
{
    struct span wait = search->wait;
    int64_t ordinary_ns = 0;
    struct job job;
    for (int64_t at_ns = wait.start_ns;
         at_ns < wait.end_ns && job_from(worker, trail->loop, at_ns, wait.end_ns, &job);
         at_ns = job.span.end_ns) {
        if (job.span.start_ns == wait.start_ns)
            job.span.start_ns =
                job_until(worker, trail->loop, wait.start_ns - SECOND, wait.start_ns).span.start_ns;
        struct stint stint = {.span = job.span, .owner = owner_of(trail, job.span)};
        if (is_long_stint(search, &stint))
            inheritance_add(&search->inheritance, worker, &stint, span_shared(job.span, wait),
                            share);
        else
            ordinary_ns += span_length(span_shared(job.span, wait));
    }
    return ordinary_ns;
}

static void charge_pool(const struct trail *trail, struct span wait)
{
    struct search search = *trail->search;
    search.wait = wait;
    bool is_member[WORKERS_MAX];
    uint32_t count = 0;
    int64_t ordinary_ns = 0;
    for (size_t i = 0; i < trail->worker_count; i++)
        count += is_member[i] = was_busy(trail, &trail->workers[i], wait);
    for (size_t i = 0; i < trail->worker_count; i++)
        if (is_member[i])
            ordinary_ns += add_jobs(trail, &search, trail->workers[i].task, 1.0 / count) / count;
    charge_pool_wait(&search, trail->loop, count > 1 ? count : 0, ordinary_ns);
}

static void charge_loop(const struct trail *trail, struct span span)
{
    struct charges *charges = trail->search->inheritance.charges;
    if (span_length(span) < SHORT_JOB_NS) {
        charge_thread(charges, (uint32_t)trail->loop.id, CHARGE_CPU_WAITS, span);
        return;
    }
    struct search search = *trail->search;
    search.wait = span;
    charge_behind_task(&search, trail->loop, CHARGE_CPU_WAITS);
}

bool charge_hand_backs(const struct search *search, struct task loop)
{
    struct span left = search->wait;
    struct trail trail;
    trail.search = search;
    trail.loop = loop;
    trail.read_ns = read_time(search, loop);
    trail.worker_count = trail.step_count = 0;
    trail.full_until_ns = 0;
    if (!thread_slept(loop.thread, left) || task_habits(loop, left.end_ns).is_handed ||
        !task_is_known_since(loop, search->request, trail.read_ns))
        return false;
    list_workers(&trail);
    list_workers_met(&trail);
    if (!trail.worker_count || !follow_back(&trail))
        return false;
    for (const struct step *step = trail.steps; step < trail.steps + trail.step_count; step++) {
        struct task worker = trail.workers[step->worker].task;
        struct span part = span_shared(step->span, left);
        charge_loop(&trail, (struct span){max_i64(part.end_ns, left.start_ns), left.end_ns});
        if (span_length(part) >= SHORT_JOB_NS)
            charge_own_job(search, worker, step->span, part);
        left.end_ns = part.start_ns;
    }
    if (trail.full_until_ns) {
        charge_pool(&trail, (struct span){left.start_ns, trail.full_until_ns});
        left.start_ns = trail.full_until_ns;
    }
    charge_loop(&trail, left);
    return true;
}

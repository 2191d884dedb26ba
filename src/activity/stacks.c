#include "activity/stacks.h"

#include <stdlib.h>
#include <string.h>

#include "activity/call_paths.h"
#include "activity/records.h"

/* Past this, a thread with more than its share gives up its own oldest copies. */
#define COPIES_BYTES (16 * MIB)
#define COPIES_BYTES_MAX (2 * COPIES_BYTES)
#define COPY_KEPT_NS (5 * SECOND)
/* A sample speaks for the time up to its neighbours, but at least and at most this far. */
#define REACH_MIN_NS (500 * MICROSECOND)
#define REACH_MAX_NS (32 * MILLISECOND)
#define MAJORITY (BALLOTS_MAX / 2 + 1)
/* With fewer samples, the innermost frames are a matter of chance. */
#define SAMPLES_WANTED 12
/* With fewer, even those that all the samples share may be, up to so many. */
#define SAMPLES_TRUSTED 4
#define FRAMES_DOUBTED 2

static size_t copy_bytes(const struct trace_stack *stack)
{
    return sizeof(*stack) + stack->size;
}

static void drop_copy(struct activity *activity, struct thread_record *thread,
                      struct stack_mark *mark)
{
    if (!mark->copy)
        return;
    activity->stack_bytes -= copy_bytes(mark->copy);
    thread->stack_bytes -= copy_bytes(mark->copy);
    activity->threads_with_stacks -= !thread->stack_bytes;
    free(mark->copy);
    mark->copy = NULL;
}

/* Of the thread's oldest sample that may still have one. NULL if that is its latest. */
static struct stack_mark *oldest_copy(struct thread_record *thread)
{
    if (thread->first_copy < thread->stacks.first)
        thread->first_copy = thread->stacks.first;
    return thread->first_copy + 1 < thread->stacks.count
               ? timeline_at(&thread->stacks, thread->first_copy)
               : NULL;
}

/* A full timeline is about to forget its oldest sample, unless that is of the same stretch. */
static void make_room(struct activity *activity, struct thread_record *thread,
                      const struct trace_stack *stack)
{
    struct timeline *marks = &thread->stacks;
    if (!marks->capacity || marks->count - marks->first < marks->capacity)
        return;
    uint64_t first = marks->first;
    struct stack_mark *oldest = timeline_at(marks, first);
    bool is_needed = stack->since_ns && oldest->span.start_ns >= (int64_t)stack->since_ns &&
                     thread->logs[LOG_SOCKET_CALLS].count;
    timeline_make_room(marks, sizeof(*oldest),
                       is_needed ? oldest->span.start_ns : (int64_t)stack->header.time_ns);
    if (marks->first != first) {
        drop_copy(activity, thread, oldest);
        free(oldest->path);
    }
}

void stacks_add(struct activity *activity, struct thread_record *thread,
                const struct trace_stack *stack)
{
    int64_t now = (int64_t)stack->header.time_ns;
    make_room(activity, thread, stack);
    struct stack_mark *mark = timeline_add(&thread->stacks, sizeof(*mark), now, now + 1);
    if (!mark)
        return;
    mark->asleep = stack->header.flags & STACK_ASLEEP;
    mark->timer_was_due = stack->header.flags & STACK_TIMER_DUE;
    mark->call = (uint8_t)stack->call;
    mark->since_ns = (int64_t)stack->since_ns;
    mark->site = stack_site(stack);
    for (struct stack_mark *old;
         activity->stack_bytes > COPIES_BYTES &&
         thread->stack_bytes * activity->threads_with_stacks > COPIES_BYTES &&
         (old = oldest_copy(thread)) != NULL;
         thread->first_copy++)
        drop_copy(activity, thread, old);
    /* A thread's only copy is always kept. */
    size_t size = copy_bytes(stack);
    if ((thread->stack_bytes && activity->stack_bytes > COPIES_BYTES_MAX) ||
        !(mark->copy = malloc(size)))
        return;
    memcpy(mark->copy, stack, size);
    activity->threads_with_stacks += !thread->stack_bytes;
    activity->stack_bytes += size;
    thread->stack_bytes += size;
}

bool timer_was_due(const struct thread_record *thread, struct span window)
{
    const struct stack_mark *mark = timeline_first_in(&thread->stacks, window);
    return mark && mark->timer_was_due;
}

void stacks_sweep(struct activity *activity, struct thread_record *thread, int64_t now_ns)
{
    for (struct stack_mark *old;
         (old = oldest_copy(thread)) != NULL && now_ns - old->span.start_ns > COPY_KEPT_NS;
         thread->first_copy++)
        drop_copy(activity, thread, old);
}

void stacks_free(struct activity *activity, struct thread_record *thread)
{
    for (uint64_t at = thread->stacks.first; at < thread->stacks.count; at++) {
        struct stack_mark *mark = timeline_at(&thread->stacks, at);
        drop_copy(activity, thread, mark);
        free(mark->path);
    }
    timeline_free(&thread->stacks);
}

/* Unwinds it the first time. NULL if that gave nothing. */
static const struct call_path *path_of(const struct activity *activity, struct stack_mark *mark)
{
    if (mark->copy && !mark->is_unwound) {
        struct found_stack found;
        activity->host->unwind(activity->host->context, mark->copy, &found);
        mark->path = call_path_new(&found);
        mark->is_unwound = true;
    }
    return mark->path;
}

/* The samples that speak for instants spread evenly over a thread's running, or its sleep. */
struct poll {
    const struct thread_record *thread;
    size_t count;
    uint64_t positions[BALLOTS_MAX];
    unsigned votes[BALLOTS_MAX], turnout;
};

static struct stack_mark *mark_at(const struct thread_record *thread, uint64_t position)
{
    const struct timeline *marks = &thread->stacks;
    return position >= marks->first && position < marks->count ? timeline_at(marks, position)
                                                               : NULL;
}

/* The next sample of running, earlier (-1) or later (1), from `*position` on. */
static const struct stack_mark *running_mark(const struct thread_record *thread, uint64_t *position,
                                             int step)
{
    const struct stack_mark *mark = mark_at(thread, *position);
    for (int passed = 0; mark && mark->asleep && passed < BALLOTS_MAX; passed++)
        mark = mark_at(thread, *position += (uint64_t)step);
    return mark && !mark->asleep ? mark : NULL;
}

static bool calls_between(const struct thread_record *thread, const struct stack_mark *mark,
                          int64_t time_ns)
{
    int64_t taken_ns = mark->span.start_ns;
    struct span between = {min_i64(time_ns, taken_ns) + 1, max_i64(time_ns, taken_ns)};
    return timeline_first_in(&thread->logs[LOG_SOCKET_CALLS], between) != NULL;
}

/* The sample next to the one at `*position`, if it is of the same stretch of work. */
static const struct stack_mark *neighbour(const struct thread_record *thread, uint64_t *position,
                                          int step)
{
    uint64_t at = *position + (uint64_t)step;
    const struct stack_mark *mark = running_mark(thread, &at, step);
    const struct stack_mark *own = mark_at(thread, *position);
    if (!mark || mark->since_ns != own->since_ns || calls_between(thread, own, mark->span.start_ns))
        return NULL;
    *position = at;
    return mark;
}

/* How far that instant is from the sample; INT64_MAX if the sample cannot speak for it. */
static int64_t distance(const struct thread_record *thread, uint64_t position, int64_t time_ns)
{
    const struct stack_mark *mark = mark_at(thread, position);
    int64_t taken_ns = mark->span.start_ns, reach_ns = REACH_MIN_NS;
    for (int step = -1; step <= 1; step += 2) {
        const struct stack_mark *next = neighbour(thread, &(uint64_t){position}, step);
        reach_ns = max_i64(reach_ns, next ? llabs(next->span.start_ns - taken_ns) : 0);
    }
    int64_t ns = llabs(time_ns - taken_ns);
    bool is_apart = time_ns < mark->since_ns || ns > min_i64(reach_ns, REACH_MAX_NS) ||
                    calls_between(thread, mark, time_ns);
    return is_apart ? INT64_MAX : ns;
}

static void vote_for(struct poll *poll, uint64_t position)
{
    if (!poll->count || poll->positions[poll->count - 1] != position)
        poll->positions[poll->count++] = position;
    poll->votes[poll->count - 1]++;
    poll->turnout++;
}

static void vote_running(struct poll *poll, int64_t time_ns)
{
    const struct thread_record *thread = poll->thread;
    uint64_t after = timeline_seek(&thread->stacks, time_ns), before = after - 1;
    int64_t to_after =
        running_mark(thread, &after, 1) ? distance(thread, after, time_ns) : INT64_MAX;
    int64_t to_before =
        running_mark(thread, &before, -1) ? distance(thread, before, time_ns) : INT64_MAX;
    if (min_i64(to_before, to_after) < INT64_MAX)
        vote_for(poll, to_before <= to_after ? before : after);
}

static void vote_asleep(struct poll *poll, const struct interval *sleep)
{
    uint64_t position = timeline_seek(&poll->thread->stacks, sleep->span.start_ns);
    const struct stack_mark *mark = mark_at(poll->thread, position);
    if (mark && mark->asleep && mark->span.start_ns == sleep->span.start_ns)
        vote_for(poll, position);
}

static struct poll take_poll(const struct thread_record *thread, struct span window, bool asleep)
{
    struct poll poll = {.thread = thread};
    uint8_t state = asleep ? THREAD_ASLEEP : THREAD_RUNNING;
    int64_t total_ns = 0, passed_ns = 0, asked = 0;
    struct walk walk = walk_over(&thread->intervals, window), again = walk;
    for (const struct interval *interval; (interval = walk_next(&walk)) != NULL;)
        total_ns += interval->state == state ? span_length(walk.shared) : 0;
    for (const struct interval *interval; (interval = walk_next(&again)) != NULL;) {
        int64_t ns = interval->state == state ? span_length(again.shared) : 0;
        for (; asked < BALLOTS_MAX; asked++) {
            int64_t into_ns = total_ns * (2 * asked + 1) / (2 * (int64_t)BALLOTS_MAX) - passed_ns;
            if (into_ns >= ns)
                break;
            if (asleep)
                vote_asleep(&poll, interval);
            else
                vote_running(&poll, again.shared.start_ns + into_ns);
        }
        passed_ns += ns;
    }
    return poll;
}

/* A poll of more of the same stretch, if this one has few samples. Else it has no votes. */
static struct poll widened(const struct poll *poll)
{
    const struct thread_record *thread = poll->thread;
    uint64_t first = poll->positions[0], last = poll->positions[poll->count - 1];
    size_t count = poll->count;
    for (size_t before = 0; count < SAMPLES_WANTED && count != before;) {
        before = count;
        count += neighbour(thread, &first, -1) != NULL;
        count += neighbour(thread, &last, 1) != NULL;
    }
    const struct stack_mark *from = mark_at(thread, first), *to = mark_at(thread, last);
    if (count == poll->count || from->since_ns != to->since_ns)
        return (struct poll){.thread = thread};
    return take_poll(thread, (struct span){from->span.start_ns, to->span.end_ns}, false);
}

static enum system_call commonest_call(const struct poll *poll)
{
    for (size_t i = 0; i < poll->count; i++) {
        uint8_t call = mark_at(poll->thread, poll->positions[i])->call;
        unsigned votes = 0;
        for (size_t j = i; j < poll->count; j++)
            votes += mark_at(poll->thread, poll->positions[j])->call == call ? poll->votes[j] : 0;
        if (votes >= MAJORITY)
            return call;
    }
    return SYSCALL_UNSEEN;
}

/* A poll's result. */
struct count {
    size_t size;
    struct ballot ballots[BALLOTS_MAX];
    unsigned votes;
    struct shared_path most; /* the deepest path with most of the time */
};

static struct count count_votes(struct activity *activity, const struct poll *poll)
{
    struct count count = {0};
    for (size_t i = 0; i < poll->count; i++) {
        struct stack_mark *mark = mark_at(poll->thread, poll->positions[i]);
        const struct call_path *path = path_of(activity, mark);
        if (path)
            count.ballots[count.size++] = (struct ballot){path, poll->votes[i]};
        count.votes += path ? poll->votes[i] : 0;
    }
    count.most = deepest_shared(count.ballots, count.size, MAJORITY);
    return count;
}

/* The deepest part of the commonest path that has so many votes, or else all of it. */
static struct shared_path path_with(const struct count *count, unsigned votes)
{
    for (struct shared_path path = count->most; path.first < path.end; path.first++)
        if (votes_through(count->ballots, count->size, path) >= votes)
            return path;
    return count->most;
}

static struct shared_path steady_path(const struct count *count)
{
    return path_with(count, count->votes * 3 / 4);
}

static struct line_count *count_of(struct activity *activity, const struct found_name *line,
                                   uint32_t *hash)
{
    *hash = hash_bytes(line->text, strlen(line->text));
    return &activity->lines[*hash % ARRAY_SIZE(activity->lines)];
}

/*
 * One root should keep one culprit, although its callees' shares vary from spike to spike. The
 * plain choice is the deepest frame with three quarters of the votes. Of the frames that the
 * samples leave in doubt, the one that has most often been that choice is taken.
 */
static struct found_name choose_line(struct activity *activity, const struct count *count,
                                     bool in_call)
{
    struct shared_path path = steady_path(count);
    size_t sure = path_with(count, count->votes * 15 / 16).first +
                  (count->size < SAMPLES_TRUSTED ? FRAMES_DOUBTED : 0);
    struct found_name best, line;
    uint32_t hash;
    write_line(path, in_call, &best);
    struct line_count *known = count_of(activity, &best, &hash);
    *known = (struct line_count){hash, known->hash == hash ? known->count + 1 : 1};
    uint32_t most = known->count;
    for (path.first = count->most.first; path.first <= sure && path.first < path.end;
         path.first++) {
        write_line(path, in_call, &line);
        known = count_of(activity, &line, &hash);
        if (known->hash == hash && known->count >= most) {
            most = known->count;
            best = line;
        }
    }
    return best;
}

static struct thread_stack elect_stack(struct activity *activity,
                                       const struct thread_record *thread, struct span window,
                                       bool asleep)
{
    struct thread_stack stack = {0};
    struct poll poll = take_poll(thread, window, asleep);
    if (poll.turnout < MAJORITY)
        return stack;
    stack.call = commonest_call(&poll);
    struct count count = count_votes(activity, &poll);
    if (!asleep) {
        /* A short wait behind long work gets that work's stack, unless its own samples differ. */
        poll = widened(&poll);
        struct count wide = count_votes(activity, &poll);
        if (wide.most.path &&
            votes_through(count.ballots, count.size, steady_path(&wide)) >= MAJORITY) {
            count = wide;
            stack.call = commonest_call(&poll);
        }
    }
    if (!count.most.path)
        return stack;
    struct found_stack frames;
    struct found_name line;
    if (asleep && is_behind_libraries(count.most))
        write_sleep_frames(count.most, &frames);
    else
        write_frames(count.most, &frames);
    if (asleep)
        write_line(count.most, true, &line);
    else
        line = choose_line(activity, &count, is_in_call(stack.call));
    stack.frames = names_keep_passing(activity->names, frames.text);
    stack.line = names_keep_passing(activity->names, line.text);
    return stack;
}

struct thread_stack thread_stack(struct activity *activity, const struct thread_record *thread,
                                 struct span window, bool asleep)
{
    struct stack_question question = {window, thread->stacks.count, thread->tid, asleep};
    struct known_stack *known =
        &activity->known_stacks[span_hash(window) % ARRAY_SIZE(activity->known_stacks)];
    if (memcmp(&known->question, &question, sizeof(question)) != 0) {
        struct thread_stack stack = elect_stack(activity, thread, window, asleep);
        *known = (struct known_stack){question, stack.frames, stack.line, (uint8_t)stack.call};
    }
    return (struct thread_stack){known->frames, known->line, known->call};
}

bool sampled_frames(struct activity *activity, const struct thread_record *thread,
                    struct span window, struct found_stack *out)
{
    uint64_t position = timeline_seek(&thread->stacks, window.start_ns);
    const struct stack_mark *mark = mark_at(thread, position);
    if (!mark || mark->asleep || mark->span.start_ns >= window.end_ns)
        return false;
    struct poll poll = {thread, 1, {position}, {BALLOTS_MAX}, BALLOTS_MAX};
    struct count count = count_votes(activity, &poll);
    if (count.most.path)
        write_frames(count.most, out);
    return count.most.path != NULL;
}

bool sleep_was_sampled(const struct thread_record *thread, int64_t slept_ns)
{
    const struct stack_mark *mark = timeline_first_in(&thread->stacks, instant(slept_ns));
    return mark && mark->asleep;
}

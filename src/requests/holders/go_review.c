#include "requests/holders/go_review.h"

#include "activity/stacks.h"
#include "activity/wakeups.h"
#include "requests/holders/go_runs.h"
#include "requests/holders/go_sweeps.h"
#include "requests/holders/references.h"

#define REVIEWED_MIN_NS (50 * MICROSECOND)

static void make_collection(struct evidence *piece, uint8_t reason)
{
    *piece = (struct evidence){CAUSE_GC_PAUSE,          reason,
                               .stage = piece->stage,   .cpu = -1,
                               .ns = piece->ns,         .start_ns = piece->start_ns,
                               .end_ns = piece->end_ns, .culprit.name = CULPRIT_GO};
}

/* A thread of the program that kept a CPU for most of a wait for one. */
struct hog {
    struct thread_stack stack;
    struct request_ref owner;
    bool is_collecting, is_one_goroutine;
};

static struct hog hog_of(struct activity *activity, struct thread_record *thread,
                         struct span window, int64_t wait_ns)
{
    struct hog hog = {0};
    int64_t collecting_ns = 0;
    struct runs runs = runs_over(activity, thread, window);
    for (const struct run *run; (run = runs_next(&runs)) != NULL;) {
        collecting_ns += run->tenant.collector ? span_length(run->span) : 0;
        if (span_length(run->span) * 2 > span_length(window)) {
            hog.is_one_goroutine = true;
            hog.owner = run_owner(run);
        }
    }
    hog.is_collecting = collecting_ns * 2 >= wait_ns;
    if (!hog.is_collecting) {
        hog.stack = thread_stack(activity, thread, window, false);
        hog.is_collecting = is_collecting_stack(hog.stack.frames, &(uint8_t){0});
    }
    return hog;
}

/*
 * The collector takes every CPU that is idle, so whichever task had this thread's, it would have
 * had another. A goroutine's thread is blamed only if it must be the one that had it.
 */
static void review_preemption(const struct holders *holders, const struct go_program *program,
                              struct evidence *piece)
{
    struct span window = {piece->start_ns, piece->end_ns};
    struct hog hog = {0};
    size_t hog_count = 0;
    uint32_t hog_tid = 0;
    for (size_t i = 0; i < min_size(program->thread_count, GO_THREADS_MAX) && !hog.is_collecting;
         i++) {
        struct thread_record *thread = activity_thread(holders->activity, program->tids[i]);
        if (!thread || program->tids[i] == piece->tid ||
            time_running(thread, window).ns * 2 < piece->ns)
            continue;
        hog = hog_of(holders->activity, thread, window, piece->ns);
        hog_tid = program->tids[i];
        hog_count++;
    }
    if (hog.is_collecting) {
        make_collection(piece, REASON_NONE);
    } else if (hog_count == 1 && hog.is_one_goroutine && hog.stack.line &&
               piece->culprit.pid == program->pid && holders->references) {
        piece->cause = CAUSE_APP_WORK;
        piece->reason = is_in_call(hog.stack.call) ? REASON_SYSCALL : REASON_USER;
        piece->flags |= EVIDENCE_INHERITED;
        piece->tid = hog_tid;
        piece->culprit.name = hog.stack.line;
        piece->stack = hog.stack.frames;
        piece->other = references_add(holders->references, hog.owner);
    }
}

void go_review(const struct charges *charges, const struct holders *holders)
{
    struct message *message = charges->message;
    const struct go_program *program = charges->name_symbols && holders->goroutines
                                           ? find_program(holders->goroutines, message->origin.pid)
                                           : NULL;
    for (size_t i = 0; program && i < message->evidence_count; i++) {
        struct evidence *piece = &message->evidence[i];
        uint8_t reason;
        if (piece->cause == CAUSE_PREEMPTED && piece->ns >= REVIEWED_MIN_NS)
            review_preemption(holders, program, piece);
        else if (piece->cause == CAUSE_APP_WORK && is_collecting_stack(piece->stack, &reason))
            make_collection(piece, reason);
    }
}

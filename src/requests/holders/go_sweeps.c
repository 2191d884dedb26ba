#include "requests/holders/go_sweeps.h"

#include "activity/stacks.h"
#include "activity/wakeups.h"

/* One interrupt reports both the goroutine and the stack within this time. */
#define SAME_SAMPLE_NS (20 * MICROSECOND)
/* So many tenants before a window may tell what its first ones did. */
#define LEAD_IN 4

/* Sweeping leaves no mark on a goroutine, and an assist may be seen by a stack alone. */
bool is_collecting_stack(const char *stack, uint8_t *reason)
{
    static const struct {
        const char *frame;
        enum reason reason;
    } frames[] = {
        {"runtime.gcAssistAlloc", REASON_ASSIST},
        {"runtime.deductSweepCredit", REASON_ASSIST},
        {"runtime.gcBgMarkWorker", REASON_NONE},
        {"runtime.bgsweep", REASON_NONE},
        {"runtime.gcStart", REASON_STOP},
        {"runtime.sweepone", REASON_NONE},
        {"runtime.GC\n", REASON_NONE},
    };
    for (size_t i = 0; stack && i < ARRAY_SIZE(frames); i++) {
        if (strstr(stack, frames[i].frame)) {
            *reason = (uint8_t)frames[i].reason;
            return true;
        }
    }
    return false;
}

/*
 * A sweeper yields after every few pages, so many of its samples are of the scheduler, with no
 * goroutine or no stack. Those go with `last`, the thread's latest tenant that was a goroutine.
 */
static bool was_sweeping(struct activity *activity, const struct thread_record *thread,
                         const struct tenant *tenant, const struct tenant *last)
{
    int64_t time_ns = tenant->span.start_ns;
    struct span around = {time_ns - SAME_SAMPLE_NS, time_ns + SAME_SAMPLE_NS};
    struct found_stack frames;
    uint8_t reason;
    if (tenant->id && sampled_frames(activity, thread, around, &frames))
        return is_collecting_stack(frames.text, &reason) && reason == REASON_NONE;
    return last && last->collector == COLLECTOR_SWEEPS && (!tenant->id || tenant->id == last->id) &&
           !thread_slept(thread, (struct span){last->span.start_ns, time_ns});
}

void find_sweeps(struct activity *activity, struct thread_record *thread, struct span window)
{
    const struct timeline *log = thread_log(thread, LOG_GOROUTINES);
    uint64_t at = timeline_seek(log, window.start_ns);
    const struct tenant *last = NULL;
    for (at = at > log->first + LEAD_IN ? at - LEAD_IN : log->first; at < log->count; at++) {
        struct tenant *tenant = timeline_at(log, at);
        if (tenant->is_sample && !tenant->collector && !tenant->is_checked &&
            was_sweeping(activity, thread, tenant, last))
            tenant->collector = COLLECTOR_SWEEPS;
        tenant->is_checked = true;
        last = tenant->id ? tenant : last;
        if (tenant->span.start_ns >= window.end_ns)
            break;
    }
}

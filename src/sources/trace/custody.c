#include "sources/trace/custody.h"

/* From a packet's arrival to the wake-up that it causes. */
#define WAKE_AFTER_READABLE_NS (200 * MICROSECOND)
/* A send call goes on for about this long after its hook. */
#define CALL_TAIL_NS (30 * MICROSECOND)

/* The first and last calls that the thread made within the window for other messages; 0 if none. */
static struct span other_calls(const struct charges *charges, const struct thread_record *thread,
                               struct span window)
{
    struct span calls = {0, 0};
    if (!timeline_reaches(&thread->calls, window.start_ns))
        calls = (struct span){window.start_ns, window.start_ns};
    struct walk walk = walk_over(&thread->calls, window.start_ns, window.end_ns);
    for (const struct socket_call *call; (call = walk_next(&walk)) != NULL;)
        if (call->turn != charges->turn)
            calls = (struct span){calls.start_ns ? calls.start_ns : call->span.start_ns,
                                  call->span.start_ns};
    return calls;
}

/* The first wake-up within the window that came from a thread of the sleeper's own process. */
static const struct stretch *hand_over(const struct thread_record *thread, uint32_t waker_tid,
                                       struct span window)
{
    struct walk walk = walk_over(&thread->stretches, window.start_ns, window.end_ns);
    for (const struct stretch *stretch; (stretch = walk_next(&walk)) != NULL;)
        if (stretch->was_woken && stretch->span.start_ns >= window.start_ns &&
            (waker_tid ? stretch->waker_tid == waker_tid : stretch->waker_pid == thread->pid))
            return stretch;
    return NULL;
}

void charge_reader(struct charges *charges, uint32_t tid, struct span window)
{
    const struct thread_record *thread = ledger_thread(charges->ledger, tid);
    if (!thread)
        return;
    /* A worker that another thread woke was waiting for work, not holding this up. */
    const struct stretch *woken = hand_over(thread, 0, window);
    struct span others = other_calls(charges, thread, window);
    if (woken && (!others.start_ns || others.start_ns > woken->span.start_ns)) {
        charge_thread(charges, tid, DUTY_PROCESS,
                      (struct span){window.start_ns, woken->span.start_ns});
        window.start_ns = woken->span.start_ns;
    }
    int64_t free_ns =
        others.end_ns ? min_i64(others.end_ns + CALL_TAIL_NS, window.end_ns) : window.start_ns;
    charge_thread(charges, tid, DUTY_BACKLOG, (struct span){window.start_ns, free_ns});
    charge_thread(charges, tid, DUTY_PROGRAM, (struct span){free_ns, window.end_ns});
}

/* A thread holds the message only until it turns to another. */
static void charge_holder(struct charges *charges, const struct thread_record *thread,
                          struct span window)
{
    struct span others = other_calls(charges, thread, window);
    int64_t held_ns = others.start_ns ? others.start_ns : window.end_ns;
    charge_thread(charges, thread->tid, DUTY_PROGRAM, (struct span){window.start_ns, held_ns});
    charge_thread(charges, thread->tid, DUTY_PROCESS, (struct span){held_ns, window.end_ns});
}

void charge_program(struct charges *charges, uint32_t reader_tid, uint32_t sender_tid,
                    struct span window)
{
    const struct thread_record *reader = ledger_thread(charges->ledger, reader_tid);
    const struct thread_record *sender = ledger_thread(charges->ledger, sender_tid);
    if (reader && reader == sender) {
        charge_holder(charges, reader, window);
        return;
    }
    const struct stretch *woken = reader && sender ? hand_over(sender, reader_tid, window) : NULL;
    struct span reading = {window.start_ns, woken ? woken->span.start_ns : 0};
    if (woken && !other_calls(charges, reader, reading).start_ns) {
        charge_holder(charges, reader, reading);
        charge_holder(charges, sender, (struct span){reading.end_ns, window.end_ns});
    } else {
        charge_thread(charges, sender_tid, DUTY_PROCESS, window);
    }
}

int64_t wakeup_end(const struct ledger *ledger, uint32_t tid, int64_t readable_ns, uint16_t cpu,
                   int64_t read_ns)
{
    const struct thread_record *thread = ledger_thread(ledger, tid);
    if (!thread)
        return 0;
    struct walk walk = walk_over(&thread->stretches, readable_ns, read_ns);
    const struct stretch *wait = walk_next(&walk);
    /* It may have been on its way to sleep as the data came. */
    if (wait && wait->state == THREAD_RUNNING && wait->span.end_ns - readable_ns < 5 * MICROSECOND)
        wait = walk_next(&walk);
    if (wait && wait->state == THREAD_ASLEEP) {
        wait = walk_next(&walk);
        bool by_this_packet = wait && (wait->flags & WAKE_BY_PACKET) && wait->from_cpu == cpu &&
                              wait->span.start_ns - readable_ns < WAKE_AFTER_READABLE_NS;
        if (!by_this_packet)
            return 0;
    }
    bool for_data = wait && wait->was_woken && (wait->flags & WAKE_BY_PACKET);
    return for_data && wait->span.end_ns <= read_ns ? wait->span.end_ns : 0;
}

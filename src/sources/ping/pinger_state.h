/* What a timed thread's loop shares with the code that sets it up. */
#ifndef WHYLATE_SOURCES_PING_PINGER_STATE_H
#define WHYLATE_SOURCES_PING_PINGER_STATE_H

#include "sources/ping/channel.h"
#include "sources/ping/pinger.h"

/* Warm-up, then the run proper. */
struct phase {
    bool logged;
    int64_t minimum, count, start_ns, end_ns;
    double interval_ns; /* 0 for a closed loop */
    size_t depth;
};

struct pinger {
    struct crew *crew;
    size_t index;
    struct thread thread;
    struct pinger_status status;
    struct channel_tools tools;
    struct watch stop_watch;

    struct channel *channels;
    size_t channel_count;
    /* The channels whose turn to send is next: in an open loop, all of them, in rotation. */
    struct channel **turns;
    size_t turn_first, turn_count;

    struct phase phase;
    int64_t issued, active, overdue;
    int64_t next_due_ns, held_until_ns, last_send_ns;
    int64_t next_check_ns, stop_ns;
    int64_t batch_start_ns, batch_start_answers;
};

/* The thread itself; its argument is the pinger. */
void *pinger_run(void *argument);

#endif

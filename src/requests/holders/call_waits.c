#include "requests/holders/call_waits.h"

#include "requests/holders/stints.h"

struct call_wait first_call_wait(struct task task, struct span window)
{
    uint64_t at = timeline_seek(task.calls, window.start_ns);
    const struct socket_call *call;
    for (at -= at > task.calls->first;
         (call = call_at(task, at)) != NULL && call->span.start_ns < window.end_ns; at++) {
        const struct socket_call *next = call_at(task, at + 1);
        if (call->made_as != CALL_SEND || !call->address ||
            (next && (next->made_as != CALL_READ || next->address != call->address)))
            continue;
        struct span away = span_shared(
            window, (struct span){call->span.start_ns, next ? ready_time(next) : window.end_ns});
        if (span_length(away) > 0)
            return (struct call_wait){away, call->address};
    }
    return (struct call_wait){0};
}

const char *service_awaited(struct task task, struct span window)
{
    const char *longest = NULL;
    int64_t lead_ns = 0, total_ns = 0;
    struct call_wait wait;
    /* A vote by time finds the only address that can have most of it. */
    for (struct span rest = window; (wait = first_call_wait(task, rest)).address;
         rest.start_ns = wait.span.end_ns) {
        lead_ns += wait.address == longest ? span_length(wait.span) : -span_length(wait.span);
        if (lead_ns < 0) {
            longest = wait.address;
            lead_ns = -lead_ns;
        }
    }
    for (struct span rest = window; (wait = first_call_wait(task, rest)).address;
         rest.start_ns = wait.span.end_ns)
        total_ns += wait.address == longest ? span_length(wait.span) : 0;
    return total_ns * 2 > span_length(window) ? longest : NULL;
}

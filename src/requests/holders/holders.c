#include "requests/holders/holders.h"

#define SERVICE_TIMES_APART_MAX_NS (4 * SECOND)
/* About 67 ms, which is well within what timelines keep anyway. */
#define KEEP_STEP_NS (INT64_C(1) << 26)

static void sample_service_time(struct thread_record *thread, const struct socket_call *reply)
{
    struct timeline *samples = thread_log(thread, LOG_SERVICE_TIMES);
    const struct service_time *last = timeline_last(samples);
    int64_t now_ns = reply->span.start_ns, first_ns = last ? last->first_ns : now_ns;
    if (last && samples->count >= SERVICE_TIMES &&
        now_ns - last->span.end_ns < min_i64((now_ns - first_ns) / 4, SERVICE_TIMES_APART_MAX_NS))
        return;
    struct span span = {ready_time(reply), now_ns};
    const struct timeline *calls = thread_log(thread, LOG_SOCKET_CALLS);
    /* A loop's time for other requests in between is not this one's. */
    for (uint64_t at = calls->count; at > calls->first; at--) {
        const struct socket_call *call = timeline_at(calls, at - 1);
        if (call->span.start_ns < span.start_ns || call->request.serial != reply->request.serial) {
            span.start_ns = max_i64(span.start_ns, call->span.start_ns);
            break;
        }
    }
    struct service_time *sample = timeline_add(samples, sizeof(*sample), span.start_ns, now_ns);
    if (sample)
        sample->first_ns = first_ns;
}

void holders_add_call(struct holders *holders, uint32_t tid, uint32_t pid, uint16_t cpu,
                      struct socket_call call)
{
    struct thread_record *thread =
        activity_add_running(holders->activity, tid, pid, cpu, call.span.start_ns);
    if (!thread)
        return;
    if (thread_log(thread, LOG_GOROUTINES)->count)
        holders->add_goroutine_call(holders, thread, &call);
    struct timeline *calls = thread_log(thread, LOG_SOCKET_CALLS);
    const struct socket_call *previous = timeline_last(calls);
    int64_t now = max_i64(call.span.start_ns, previous ? previous->span.start_ns : 0);
    call.span = (struct span){now, now + 1};
    call.made_as = call.kind;
    if (call.kind == CALL_REPLY)
        sample_service_time(thread, &call);
    int64_t waited_ns = call.kind == CALL_READ || call.is_handed ? now - ready_time(&call) : 0;
    if (!previous || waited_ns > KEEP_STEP_NS ||
        now / KEEP_STEP_NS != previous->span.start_ns / KEEP_STEP_NS)
        thread_keep(thread, now, waited_ns);
    struct socket_call *kept = timeline_add(calls, sizeof(call), now, now + 1);
    if (kept)
        *kept = call;
}

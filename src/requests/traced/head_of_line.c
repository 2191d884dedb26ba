#include "requests/traced/head_of_line.h"

#include "requests/holders/holder_causes.h"
#include "requests/holders/references.h"
#include "requests/holders/usual_times.h"

#define STALL_MIN_NS (50 * MICROSECOND)
#define CULPRIT_AHEAD "an earlier request on its connection"

static struct span wait_of(const struct traced_request *traced)
{
    const struct half *reply = &traced->request.halves[SERVER];
    return (struct span){traced->serves ? traced->in.read_ns : traced->out.last_call_ns,
                         reply->last_ns};
}

static struct operation_id id_of(const struct traced_request *traced)
{
    return (struct operation_id){traced->request.service, traced->request.operation.name,
                                 traced->serves};
}

/* The first of them was next in line during the stall, but a server may answer several at once. */
static struct traced_request *find_head(const struct holders *holders,
                                        struct traced_request *const *answered, size_t count,
                                        struct span stall)
{
    struct traced_request *first = answered[0], *suspect = NULL;
    if (first->serves)
        return count == 1 ? first : NULL; /* for the rest, its thread tells more */
    if (first->in.ends_write)
        return first;
    struct line_up line_up = {holders->usual_times, span_length(stall), .count = 0};
    int64_t middle_ns = stall.start_ns + span_length(stall) / 2;
    for (size_t i = 0; i < count && wait_of(answered[i]).start_ns < middle_ns; i++)
        if (line_up_add(&line_up, id_of(answered[i])))
            suspect = answered[i];
    return line_up_is_decided(&line_up) ? suspect : NULL;
}

void line_add_replies(struct line *line, const struct holders *holders,
                      struct traced_request *const *answered, size_t count)
{
    for (size_t i = 0; holders->usual_times && i < count; i++) {
        struct traced_request *traced = answered[i];
        struct span wait = wait_of(traced);
        struct span own = {max_i64(wait.start_ns, line->answered_ns), wait.end_ns};
        if (span_length(span_shared(line->stall.span, wait)) > span_length(own)) {
            traced->ahead = line->stall;
        } else if (span_length(own) >= STALL_MIN_NS) {
            struct traced_request *head = find_head(holders, answered + i, count - i, own);
            bool blocks = head && !(head->request.operation.flags & OPERATION_WAITS);
            traced->ahead = line->stall =
                (struct ahead){blocks ? ref_to(&head->request) : (struct request_ref){0}, own};
        }
        line->answered_ns = wait.end_ns;
    }
    for (size_t i = 0; holders->usual_times && i < count && !answered[i]->serves; i++) {
        struct span wait = wait_of(answered[i]);
        if (usual_times_want(holders->usual_times, id_of(answered[i]), wait.end_ns))
            usual_times_add(holders->usual_times, id_of(answered[i]), wait.end_ns,
                            span_length(wait));
    }
}

void charge_line(struct charges *charges, const struct holders *holders,
                 const struct traced_request *traced, struct span window)
{
    struct message *message = charges->message;
    struct request_ref head = traced->ahead.request;
    struct span behind = span_shared(traced->ahead.span, window);
    if (!head.serial || head.serial == traced->request.serial ||
        span_length(behind) * 2 < span_length(window) || !looks_for_roots(charges, holders))
        return;
    int64_t unexplained_ns = span_length(window);
    for (struct evidence *piece = message->evidence;
         piece < message->evidence + message->evidence_count; piece++) {
        if (piece->stage != charges->stage)
            continue;
        unexplained_ns -= piece->ns;
        /* A far end that is traced says for itself what it waited for. */
        if (!traced->serves && piece->cause == CAUSE_UPSTREAM && !piece->other) {
            piece->flags |= EVIDENCE_INHERITED;
            piece->other = references_add(holders->references, head);
        }
    }
    if (unexplained_ns * 2 < span_length(window) || (!traced->serves && traced->far_end.serial))
        return;
    message_add_evidence(message,
                         &(struct evidence){CAUSE_APP_BACKLOG, .flags = EVIDENCE_INHERITED,
                                            .stage = charges->stage, .cpu = -1,
                                            .ns = min_i64(unexplained_ns, span_length(behind)),
                                            .start_ns = behind.start_ns, .end_ns = behind.end_ns,
                                            .culprit.name = CULPRIT_AHEAD,
                                            .other = references_add(holders->references, head)});
}

#include "requests/holders/inheritance.h"

#include "requests/holders/call_waits.h"
#include "requests/holders/references.h"

/* A smaller part of a stage is not worth keeping its message back for. */
#define REFERRED_PART_MIN 16

/* Makes `own` a message of what the task did in the span. */
static void look_at(const struct charges *charges, struct task task, struct span span,
                    struct message *own)
{
    struct charges apart = *charges;
    apart.message = own;
    apart.stage = 0;
    message_set_span(own, NULL, 0, 0, span.start_ns, span_length(span));
    charge_thread(&apart, (uint32_t)task.id, CHARGE_ALL, span);
}

const struct stint_work *work_of_stint(const struct inheritance *inheritance, struct task task,
                                       struct span stint)
{
    struct stint_work *known =
        &inheritance->holders->stint_work[hash_u64((uint64_t)stint.start_ns) % STINT_WORKS];
    if (known->task == task.id && known->span.start_ns == stint.start_ns &&
        known->span.end_ns == stint.end_ns)
        return known;
    struct message whole;
    look_at(inheritance->charges, task, stint, &whole);
    *known = (struct stint_work){.task = task.id, .span = stint};
    for (size_t i = 0; i < whole.evidence_count; i++) {
        const struct evidence *piece = &whole.evidence[i];
        if (piece->cause == CAUSE_APP_WORK && piece->ns > known->work.ns)
            known->work = *piece;
        else if (piece->cause == CAUSE_APP_SLEEP && piece->ns > known->sleep.ns)
            known->sleep = *piece;
    }
    return known;
}

/* A part may have too few stacks to go by, and one stint's victims should all name the same. */
static void name_by_stint(const struct inheritance *inheritance, struct task task,
                          struct span stint, struct evidence *piece)
{
    const struct stint_work *known = work_of_stint(inheritance, task, stint);
    if (known->work.ns && known->work.reason == piece->reason &&
        (known->work.stack || !piece->stack)) {
        piece->culprit = known->work.culprit;
        piece->stack = known->work.stack;
    }
}

static void add_piece(struct inheritance *inheritance, struct evidence piece,
                      struct request_ref blocker)
{
    struct inherited *place = NULL, fresh = {piece, blocker, piece.ns};
    for (size_t i = 0; i < inheritance->count; i++) {
        struct inherited *held = &inheritance->pieces[i];
        struct evidence sum = held->evidence;
        if (sum.cause == piece.cause && sum.reason == piece.reason && sum.flags == piece.flags &&
            same_culprit(&sum.culprit, &piece.culprit)) {
            if (piece.ns > held->most_ns)
                *held = fresh;
            held->evidence.ns = sum.ns + piece.ns;
            held->evidence.start_ns = min_i64(sum.start_ns, piece.start_ns);
            held->evidence.end_ns = max_i64(sum.end_ns, piece.end_ns);
            return;
        }
        if (sum.ns < (place ? place->evidence.ns : piece.ns))
            place = held;
    }
    if (inheritance->count < ARRAY_SIZE(inheritance->pieces))
        place = &inheritance->pieces[inheritance->count++];
    if (place)
        *place = fresh;
}

/* With `called`, the task's sleeps were waits for that service. */
static void add_span(struct inheritance *inheritance, struct task task, const struct stint *stint,
                     struct span span, double share, const char *called)
{
    struct message own;
    if (span_length(span) == 0)
        return;
    look_at(inheritance->charges, task, span, &own);
    for (struct evidence *piece = own.evidence; piece < own.evidence + own.evidence_count;
         piece++) {
        if (called && piece->cause == CAUSE_APP_SLEEP)
            *piece = (struct evidence){
                CAUSE_UPSTREAM,
                .cpu = -1,
                .ns = piece->ns,
                .start_ns = piece->start_ns,
                .end_ns = piece->end_ns,
                .culprit.name = called,
                .stack = blocked_stack(inheritance->charges, (uint32_t)task.id, span)};
        else if (piece->cause == CAUSE_APP_WORK && stint->span.end_ns != STILL_GOING)
            name_by_stint(inheritance, task, stint->span, piece);
        /* With no message in between, what kept the thread from running hit this one itself. */
        bool is_direct = !stint->owner.serial && piece->cause != CAUSE_APP_SLEEP &&
                         (cause_info(piece->cause)->traits & CAUSE_OUTSIDE);
        piece->flags |= is_direct ? 0 : EVIDENCE_INHERITED;
        piece->ns = (int64_t)((double)piece->ns * share);
        add_piece(inheritance, *piece, stint->owner);
    }
}

void inheritance_add(struct inheritance *inheritance, struct task task, const struct stint *stint,
                     struct span part, double share)
{
    for (struct call_wait wait; (wait = first_call_wait(task, part)).address;
         part.start_ns = wait.span.end_ns) {
        add_span(inheritance, task, stint, (struct span){part.start_ns, wait.span.start_ns}, share,
                 NULL);
        add_span(inheritance, task, stint, wait.span, share, wait.address);
    }
    add_span(inheritance, task, stint, part, share, NULL);
}

void inheritance_charge(struct inheritance *inheritance, struct span wait, uint32_t workers)
{
    const struct charges *charges = inheritance->charges;
    int64_t stage_ns = charges->message->stages[charges->stage].ns;
    for (size_t i = 0; i < inheritance->count; i++) {
        struct evidence *piece = &inheritance->pieces[i].evidence;
        if (piece->ns < CHARGE_MIN_NS)
            continue;
        piece->stage = charges->stage;
        piece->workers = workers;
        piece->other =
            piece->ns * REFERRED_PART_MIN < stage_ns
                ? 0
                : references_add(inheritance->holders->references, inheritance->pieces[i].blocker);
        /* The queue that a stall left behind lies after the stall itself. */
        if (piece->start_ns < wait.start_ns || piece->end_ns - piece->start_ns < piece->ns) {
            piece->start_ns = wait.start_ns;
            piece->end_ns = wait.end_ns;
        }
        message_add_evidence(charges->message, piece);
    }
}

bool looks_for_roots(struct charges *charges, const struct holders *holders)
{
    charges->wants_symbols |= holders->references != NULL;
    return charges->name_symbols && holders->references;
}

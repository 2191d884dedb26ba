#include "requests/holders/holder_causes.h"

#include <stdlib.h>

#include "requests/holders/account.h"
#include "requests/holders/background.h"
#include "requests/holders/batches.h"
#include "requests/holders/call_waits.h"
#include "requests/holders/full_pools.h"
#include "requests/holders/go_causes.h"
#include "requests/holders/pile_ups.h"
#include "requests/holders/references.h"
#include "requests/holders/tasks.h"
#include "requests/holders/usual_times.h"

bool roots_begin(struct holders *holders, const struct sink *sink)
{
    return (holders->references = references_new(sink)) != NULL &&
           (holders->stint_work = calloc(STINT_WORKS, sizeof(*holders->stint_work))) != NULL &&
           (holders->background = calloc(1, sizeof(*holders->background))) != NULL &&
           (holders->pile_ups = pile_ups_new()) != NULL &&
           (holders->usual_times = usual_times_new()) != NULL &&
           (holders->workers = calloc(1, sizeof(*holders->workers))) != NULL;
}

void roots_end(struct holders *holders)
{
    references_free(holders->references);
    free(holders->stint_work);
    free(holders->background);
    free(holders->pile_ups);
    free(holders->workers);
    free(holders->usual_times);
}

static const char *name_ahead(const void *context, uint32_t tid, int64_t time_ns)
{
    const struct held_request *request = context;
    const struct timeline *calls = task_of(request->holders, tid).calls;
    if (!calls)
        return NULL;
    uint64_t at = timeline_seek(calls, time_ns);
    const struct socket_call *call = at < calls->count ? timeline_at(calls, at) : NULL;
    if ((!call || call->serial == request->serial) && at > calls->first)
        call = timeline_at(calls, at - 1);
    return call ? call->ahead_name : NULL;
}

static uint64_t served_by(const void *context, uint32_t tid, struct span window)
{
    const struct held_request *request = context;
    struct request_ref served = served_in(request->holders, tid, window);
    return served.serial == request->serial ? 0
                                            : references_add(request->holders->references, served);
}

static const char *awaited_by(const void *context, uint32_t tid, struct span window)
{
    const struct held_request *request = context;
    struct task task = task_of(request->holders, tid);
    return task.calls ? service_awaited(task, window) : NULL;
}

void link_upstream(struct charges *charges, const struct holders *holders, const char *address,
                   struct request_ref explainer)
{
    for (size_t i = 0; i < charges->message->evidence_count; i++) {
        struct evidence *piece = &charges->message->evidence[i];
        if (piece->stage == charges->stage && piece->cause == CAUSE_UPSTREAM &&
            !(piece->flags & EVIDENCE_INHERITED) && piece->culprit.name == address)
            piece->other = references_add(holders->references, explainer);
    }
}

/* The calls to one address make one piece, and the longest of them stands for it. */
static void link_calls(struct charges *charges, const struct held_request *request,
                       struct span window)
{
    const struct waits *waits = request->waits;
    for (size_t i = 0; i < charges->message->evidence_count; i++) {
        const struct evidence *piece = &charges->message->evidence[i];
        const struct wait *longest = NULL;
        int64_t longest_ns = 0;
        for (size_t k = 0; piece->cause == CAUSE_UPSTREAM && k < waits->count; k++) {
            int64_t ns = span_length(span_shared(waits->each[k].span, window));
            if (waits->each[k].address == piece->culprit.name && ns > longest_ns) {
                longest = &waits->each[k];
                longest_ns = ns;
            }
        }
        if (longest)
            link_upstream(charges, request->holders, longest->address, longest->explainer);
    }
}

static void charge_queued(struct charges *charges, const struct held_request *request,
                          const struct holding *holding, enum charge_mode mode)
{
    struct task task = task_of(request->holders, holding->task);
    if (!task.thread)
        return;
    struct search search = {.request = request,
                            .queue = holding->queue,
                            .wait = holding->span,
                            .stage_ns = charges->message->stages[charges->stage].ns,
                            .usual_ns = task_usual_ns(task),
                            .inheritance = {.charges = charges, .holders = request->holders}};
    if (charge_full_pool(&search, task, holding->giver))
        return;
    /* Where requests move between threads, no one thread's work need have held this one up. */
    if (holding->queue == QUEUE_POOL ||
        (holding->queue == QUEUE_LOOP && task_habits(task, holding->span.end_ns).is_handed))
        charge_thread(charges, (uint32_t)task.id, mode, holding->span);
    else
        charge_behind_task(&search, task, mode);
}

/* In a batch, the work that ends a holding may be the request's own after all, or another's. */
static void review_batch(struct charges *charges, const struct held_request *request,
                         struct holding *holding)
{
    struct task task = task_of(request->holders, holding->task);
    bool is_held = holding->kind == HELD_BY_TASK && !holding->queue;
    struct stint stint;
    if (!(is_held || holding->queue == QUEUE_LOOP) || span_length(holding->span) < BLOCKED_MIN_NS ||
        !stint_at(task, false, holding->span.end_ns - 1, &stint))
        return;
    batches_review(request->holders, task, &stint);
    bool is_own = stint.owner.serial == request->serial;
    if (stint.is_inferred && is_held && !is_own) {
        holding->kind = HELD_AMONG_OTHERS;
        holding->queue = QUEUE_LOOP;
    } else if (stint.is_inferred && !is_held && is_own) {
        struct span own = span_shared(stint.span, holding->span);
        charge_thread(charges, (uint32_t)task.id, CHARGE_ALL, own);
        holding->span.end_ns = own.start_ns;
    }
}

static void charge_holding(void *context, const struct holding *found)
{
    struct charges *charges = context;
    const struct held_request *request = charges->others.context;
    struct holding reviewed = *found, *holding = &reviewed;
    if (charges->name_symbols)
        review_batch(charges, request, holding);
    static const enum charge_mode modes[] = {
        [HELD_BY_TASK] = CHARGE_ALL,
        [HELD_AMONG_OTHERS] = CHARGE_CPU_WAITS,
        [HELD_BEHIND_OTHERS] = CHARGE_BACKLOG,
        [HELD_UNPROVEN] = CHARGE_PROCESS_STOPS,
    };
    if (holding->kind == HELD_UPSTREAM)
        charge_call(charges, holding->span, holding->address,
                    blocked_stack(charges, (uint32_t)holding->task, holding->span));
    else if (holding->queue && span_length(holding->span) >= BLOCKED_MIN_NS &&
             looks_for_roots(charges, request->holders))
        charge_queued(charges, request, holding, modes[holding->kind]);
    else
        charge_thread(charges, (uint32_t)holding->task, modes[holding->kind], holding->span);
}

static struct account account_for(struct charges *charges, const struct held_request *request)
{
    charges->others = (struct other_messages){
        name_ahead, request->holders->references ? served_by : NULL, awaited_by, request};
    return (struct account){request, charge_holding, charges};
}

void charge_reader(struct charges *charges, const struct held_request *request, uint32_t tid,
                   struct span window)
{
    struct account account = account_for(charges, request);
    if (!go_charge_reader(charges, request, tid, window))
        account_unread(&account, tid, window);
}

void charge_program(struct charges *charges, const struct held_request *request,
                    uint32_t reader_tid, uint32_t sender_tid, struct span window)
{
    struct account account = account_for(charges, request);
    struct stage *stage = &charges->message->stages[charges->stage];
    int64_t unheld_ns;
    if (!go_charge_program(charges, request, reader_tid, sender_tid, window, &unheld_ns))
        unheld_ns = account_in_program(&account, reader_tid, sender_tid, window);
    if (unheld_ns * 2 > stage->ns)
        stage->flags |= STAGE_UNATTRIBUTED;
    if (charges->name_symbols && request->holders->background)
        background_mark(charges, request->holders, reader_tid);
    if (request->waits && looks_for_roots(charges, request->holders))
        link_calls(charges, request, window);
}

/* A process that is stopped or blocked cannot accept, so what held it is the cause. */
void charge_unaccepted(struct charges *charges, const struct held_request *request, uint32_t tid,
                       struct span window, const char *listener)
{
    const struct message *message = charges->message;
    struct account account = account_for(charges, request);
    if (tid)
        account.add(charges, &(struct holding){HELD_UNPROVEN, tid, window, .queue = QUEUE_ACCEPT});
    for (size_t i = 0; i < message->evidence_count; i++)
        if (message->evidence[i].stage == charges->stage)
            window.start_ns = min_i64(window.start_ns + message->evidence[i].ns, window.end_ns);
    charge(charges, CAUSE_ACCEPT_BACKLOG, window, listener);
}

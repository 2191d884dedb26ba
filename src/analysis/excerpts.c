#include "analysis/excerpts.h"

#include <stdlib.h>

#include "base/order.h"

struct numbered {
    uint64_t number;
    struct message message;
};

/* A service's latest ordinary messages. */
struct recent {
    uint64_t count;
    struct numbered each[EXCERPT_CONTEXT];
};

struct excerpt {
    uint64_t episode;
    int64_t excess_ns, victim_excess_ns;
    struct numbered spike, victim; /* the worst that waited behind it, if its number is set */
    struct recent before;
};

/* The excerpts of one cause, the worst first. */
struct of_cause {
    size_t count;
    struct excerpt *each[EXCERPTS_MAX];
};

struct excerpts {
    size_t count;
    struct of_cause by_cause[CAUSE_COUNT];
    struct excerpt all[EXCERPTS_MAX];
};

struct pick {
    const struct numbered *item;
    bool is_spike;
};

struct excerpts *excerpts_new(void)
{
    return calloc(1, sizeof(struct excerpts));
}

void excerpts_free(struct excerpts *excerpts)
{
    free(excerpts);
}

static void keep(struct numbered *to, uint64_t number, const struct message *message)
{
    to->number = number;
    message_copy(&to->message, message);
}

/* When all are in use, takes the smallest of the cause that has most. NULL if it is not worth it.
 */
static struct excerpt *make_room(struct excerpts *excerpts, struct of_cause *own, int64_t excess_ns)
{
    if (excerpts->count < EXCERPTS_MAX)
        return &excerpts->all[excerpts->count++];
    struct of_cause *fullest = own;
    for (size_t cause = 0; cause < CAUSE_COUNT; cause++)
        if (excerpts->by_cause[cause].count > max_size(fullest->count, own->count + 1))
            fullest = &excerpts->by_cause[cause];
    if (fullest == own && own->each[own->count - 1]->excess_ns >= excess_ns)
        return NULL;
    return fullest->each[--fullest->count];
}

static void add_spike(struct excerpts *excerpts, const struct judged *judged,
                      const struct recent *recent)
{
    const struct verdict *verdict = judged->verdict;
    struct of_cause *list = &excerpts->by_cause[verdict->main.cause];
    struct excerpt *excerpt = make_room(excerpts, list, verdict->excess_ns);
    if (!excerpt)
        return;
    excerpt->excess_ns = verdict->excess_ns;
    excerpt->episode = verdict->episode;
    excerpt->victim.number = 0;
    keep(&excerpt->spike, judged->number, judged->message);
    excerpt->before.count = recent->count < EXCERPT_CONTEXT ? recent->count : EXCERPT_CONTEXT;
    for (size_t i = 0; i < excerpt->before.count; i++)
        keep(&excerpt->before.each[i], recent->each[i].number, &recent->each[i].message);
    size_t at = list->count++;
    for (; at > 0 && list->each[at - 1]->excess_ns < excerpt->excess_ns; at--)
        list->each[at] = list->each[at - 1];
    list->each[at] = excerpt;
}

static void add_victim(struct excerpts *excerpts, const struct judged *judged)
{
    const struct verdict *verdict = judged->verdict;
    const struct of_cause *list = &excerpts->by_cause[verdict_root(verdict)->cause];
    for (size_t i = 0; i < list->count; i++) {
        struct excerpt *excerpt = list->each[i];
        if (excerpt->episode != verdict->episode)
            continue;
        if (!excerpt->victim.number || verdict->excess_ns > excerpt->victim_excess_ns) {
            excerpt->victim_excess_ns = verdict->excess_ns;
            keep(&excerpt->victim, judged->number, judged->message);
        }
        return;
    }
}

void excerpts_add(struct excerpts *excerpts, const struct judged *judged)
{
    static const struct service_state state = {.size = sizeof(struct recent)};
    struct recent *recent = service_attach(judged->service, &state);
    if (!recent || (judged->message->operation.flags & OPERATION_WAITS))
        return;
    /* Of those that only waited behind a stall, more than one would crowd out other stalls. */
    if (!judged->verdict)
        keep(&recent->each[recent->count++ % EXCERPT_CONTEXT], judged->number, judged->message);
    else if (!judged->verdict->is_follower)
        add_spike(excerpts, judged, recent);
    else
        add_victim(excerpts, judged);
}

size_t excerpts_count(const struct excerpts *excerpts)
{
    return excerpts->count;
}

static int by_number(const void *a, const void *b)
{
    uint64_t first = ((const struct pick *)a)->item->number;
    uint64_t second = ((const struct pick *)b)->item->number;
    return ORDER(first, second);
}

void excerpts_visit(const struct excerpts *excerpts, size_t count,
                    void (*take)(void *context, const struct message *message, bool is_spike),
                    void *context)
{
    struct pick picks[EXCERPTS_MAX * (EXCERPT_CONTEXT + 2)];
    size_t pick_count = 0;
    for (size_t rank = 0; rank < EXCERPTS_MAX; rank++) {
        /* Backwards, so that `unknown` has the last turn. */
        for (size_t cause = CAUSE_COUNT; cause-- > 0 && count > 0;) {
            if (rank >= excerpts->by_cause[cause].count)
                continue;
            const struct excerpt *excerpt = excerpts->by_cause[cause].each[rank];
            picks[pick_count++] = (struct pick){&excerpt->spike, true};
            if (excerpt->victim.number)
                picks[pick_count++] = (struct pick){&excerpt->victim, true};
            for (size_t i = 0; i < excerpt->before.count; i++)
                picks[pick_count++] = (struct pick){&excerpt->before.each[i], false};
            count--;
        }
    }
    qsort(picks, pick_count, sizeof(*picks), by_number);
    for (size_t i = 0; i < pick_count; i++)
        if (i == 0 || picks[i].item->number != picks[i - 1].item->number)
            take(context, &picks[i].item->message, picks[i].is_spike);
}

void excerpts_clear(struct excerpts *excerpts)
{
    excerpts->count = 0;
    for (size_t cause = 0; cause < CAUSE_COUNT; cause++)
        excerpts->by_cause[cause].count = 0;
}

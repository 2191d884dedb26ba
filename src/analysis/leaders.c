#include "analysis/leaders.h"

#include <stdio.h>
#include <string.h>

static struct leader *find_or_make(struct leaders *leaders, const char *name)
{
    struct leader *least = leaders->each;
    for (struct leader *at = leaders->each; at < leaders->each + LEADERS_MAX; at++) {
        if (strncmp(at->name, name, OPERATION_SIZE - 1) == 0)
            return at;
        least = at->claim < least->claim ? at : least;
    }
    snprintf(least->name, sizeof(least->name), "%s", name);
    least->weight = 0;
    return least;
}

static void swap(struct leader *a, struct leader *b)
{
    struct leader kept = *a;
    *a = *b;
    *b = kept;
}

void leaders_add(struct leaders *leaders, const char *name, int64_t weight)
{
    weight = max_i64(weight, 0);
    leaders->total = add_saturating(leaders->total, weight);
    if (!name || !name[0] || !weight || strcmp(name, OTHER_OPERATIONS) == 0)
        return;
    struct leader *at = find_or_make(leaders, name);
    at->weight = add_saturating(at->weight, weight);
    at->claim = add_saturating(at->claim, weight);
    for (; at > leaders->each && at[-1].weight < at->weight; at--)
        swap(at - 1, at);
    for (; at + 1 < leaders->each + LEADERS_MAX && at[1].weight > at->weight; at++)
        swap(at, at + 1);
}

void leaders_merge(struct leaders *into, const struct leaders *from)
{
    int64_t total = add_saturating(into->total, from->total);
    for (size_t i = 0; i < LEADERS_MAX; i++)
        leaders_add(into, from->each[i].name, from->each[i].weight);
    into->total = total;
}

size_t leaders_holding(const struct leaders *leaders, int percent)
{
    double held = 0;
    for (size_t i = 0; i < LEADERS_MAX && leaders->each[i].weight; i++) {
        held += (double)leaders->each[i].weight;
        if (held * 100 >= (double)leaders->total * percent)
            return i + 1;
    }
    return 0;
}

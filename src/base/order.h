/* Comparisons for qsort() and bsearch(). */
#ifndef WHYLATE_BASE_ORDER_H
#define WHYLATE_BASE_ORDER_H

#include <stdint.h>

/* -1, 0 or 1, for numbers of any type. Each argument is evaluated twice. */
#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

static inline int order_i64(const void *left, const void *right)
{
    return ORDER(*(const int64_t *)left, *(const int64_t *)right);
}

#endif

/*
 * Gives each call the number of the request that it was made for. That request ends later, so
 * records wait here, in order, until it has come. This goes before the judge, and counts as it
 * does.
 */
#pragma once

#include "model/record.h"

/* A call whose request is further off than this many messages gets no parent. */
#define PARENT_REACH 32768

/* NULL when memory runs out. */
struct parents *parents_new(struct sink next);
/* Flush it first. */
void parents_free(struct parents *parents);
/* A sink's function. */
void parents_put(void *context, const struct record *record);
/* Sends on what waits. Later messages are of another run. */
void parents_flush(struct parents *parents);

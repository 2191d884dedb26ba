/*
 * A task may take in several requests, by one read or by many, before it runs any. Its calls then
 * do not show whose work it is doing. In its log, the requests of one call have the same time.
 */
#pragma once

#include "requests/holders/stints.h"
#include "requests/holders/upstream.h"

/* Notes how long the task was busy between reading the request and this reply, now and then. */
void batches_add_reply(const struct holders *holders, struct task task,
                       const struct socket_call *reply);
/* Corrects the owner of a long stint of a task that is not fed, and may set `is_inferred`. */
void batches_review(const struct holders *holders, struct task task, struct stint *stint);
/* Whether the owner's operation is rare, and of the task's recent ones alone can take so long. */
bool batches_owner_stands_out(const struct holders *holders, struct task task,
                              const struct stint *stint);
/*
 * For a call that has just been tied to the last request that its thread took up. If others came
 * with that one, it picks the likeliest, and marks that unsure. `is_merged` if the send has
 * several.
 */
void batches_review_call(const struct holders *holders, struct upstream *call, bool is_merged);

/* Charges a stage of a message with what the timelines show inside that stage's window. */
#pragma once

#include "activity/charges.h"

void charge(struct charges *charges, enum cause cause, struct span window, const char *culprit);
/* For `ns` somewhere within the window. */
void charge_estimate(struct charges *charges, enum cause cause, struct span window, int64_t ns,
                     const char *culprit);
/* For a wait for that service. `stack` is the caller's, or NULL. */
void charge_call(struct charges *charges, struct span window, const char *address,
                 const char *stack);
/* Where the thread was blocked on a socket for most of the window. NULL if it was in its loop. */
const char *blocked_stack(struct charges *charges, uint32_t tid, struct span window);
/* For a packet on its way up the stack on that CPU. */
void charge_packet(struct charges *charges, uint16_t cpu, struct span window);
void charge_thread(struct charges *charges, uint32_t tid, enum charge_mode mode,
                   struct span window);
/* The same, ignoring garbage collections. */
void charge_without_gc(struct charges *charges, uint32_t tid, enum charge_mode mode,
                       struct span window);
/* Moves part of the stage's `app_work` to `cache_miss`. */
void charge_cache_misses(struct charges *charges, uint64_t misses);
/* The largest piece of a cause that took half of the time, or of slowed work; or NULL. */
const struct evidence *chief_piece(const struct message *message);

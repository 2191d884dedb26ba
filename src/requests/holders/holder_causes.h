/* Charges a stage with the delays of whoever held its request, by the account in account.h. */
#pragma once

#include "activity/causes.h"
#include "model/record.h"
#include "requests/holders/inheritance.h"

/* Lets charges follow a wait to its root, in other messages. Returns false when memory runs out. */
bool roots_begin(struct holders *holders, const struct sink *sink);
void roots_end(struct holders *holders);

/* For data that sat readable until this thread read it. */
void charge_reader(struct charges *charges, const struct held_request *request, uint32_t tid,
                   struct span window);
/* For the time between one thread's read of a request and another's, or its own, send. */
void charge_program(struct charges *charges, const struct held_request *request,
                    uint32_t reader_tid, uint32_t sender_tid, struct span window);
/* For a connection that waited for its accept; `tid` is the thread that first used it, or 0. */
void charge_unaccepted(struct charges *charges, const struct held_request *request, uint32_t tid,
                       struct span window, const char *listener);

/* Makes the stage's own wait for that address refer to the request that explains it. */
void link_upstream(struct charges *charges, const struct holders *holders, const char *address,
                   struct request_ref explainer);

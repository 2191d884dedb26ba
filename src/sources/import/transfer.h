/* When a request's data passed the capture, and the stages that this shows. */
#pragma once

#include "requests/pool.h"
#include "sources/import/job.h"

/* Of one half. */
struct transfer {
    int64_t first_ns, last_ns; /* of new data */
    /* Silence that a retransmit ended: before `last_ns`, after it, and the latest such. */
    int64_t waited_inside_ns, waited_after_ns, latest_wait_ns;
    bool met_closed_window;
    bool has_writes; /* more than one */
};

struct captured_request {
    struct request request;
    struct request_table *table; /* that may hold it */
    struct flow flow;
    enum party local; /* the end that the capture was made at */
    struct transfer transfers[2];
};

static inline int64_t transfer_end(const struct transfer *transfer)
{
    return transfer->last_ns + transfer->waited_after_ns;
}

/* `more` came after it, so any wait so far was inside it. */
void transfer_extend(struct transfer *transfer, const struct transfer *more);
/* The data had arrived all along, so the latest retransmit delayed nothing. */
void transfer_undo_wait(struct transfer *transfer);

/* As struct request_source has it. */
void captured_join(struct request *whole, const struct request *part, enum taking how);
/* One message for a pair, or else one for each half. */
void captured_emit(const struct captured_request *captured, const struct job *job);

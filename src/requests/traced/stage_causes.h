/* Charges the stage that has just been made with what the sockets show: loss, holds and queues. */
#pragma once

#include "requests/holders/holder_causes.h"
#include "requests/traced/stamps.h"

/* Less than this fits into any usual receive window. */
#define WINDOW_BYTES_MIN 32768

/* A message that is being made, stamp by stamp. */
struct build {
    const struct traced_request *traced;
    struct charges charges;
    struct held_request request;
    int64_t explained_min_ns;
    int64_t now_ns;       /* the last stamp; 0 before the first */
    uint8_t merged_first; /* where the stage under way began, if stamps were missing; else 0 */
    uint8_t merged_side;
    /* The stage that the last stamp ended: */
    struct span window;
    enum stage_id first;
};

/* From the first packet's arrival to the last's. */
void charge_arriving(struct build *build);
void charge_sending(struct build *build);
void charge_queue(struct build *build, const struct departure *packet, uint32_t tid);
/* From the first packet's leaving to the last's. */
void charge_rest(struct build *build);
void charge_resend(struct build *build, struct span window);
void charge_remote(struct build *build);

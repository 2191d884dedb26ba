/* Where replies keep their order, one that is slow holds up those behind it on its connection. */
#pragma once

#include "activity/charges.h"
#include "requests/holders/holders.h"
#include "requests/traced/stamps.h"

/* Of one connection. Zero-initialise. */
struct line {
    struct ahead stall; /* the latest, or an earlier one that matters more */
    int64_t answered_ns;
};

/* For the requests whose replies ended in one read or send, in that order. */
void line_add_replies(struct line *line, const struct holders *holders,
                      struct traced_request *const *answered, size_t count);
/* For the stage in which the request waited for its reply, once all else is charged. */
void charge_line(struct charges *charges, const struct holders *holders,
                 const struct traced_request *traced, struct span window);

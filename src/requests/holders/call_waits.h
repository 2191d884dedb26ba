/* When a thread waited for a service, going by its own socket calls. */
#pragma once

#include "requests/holders/tasks.h"

struct call_wait {
    struct span span;
    const char *address; /* NULL for none */
};

/* The first in the window: from a send until its reply is ready, with no other call in between. */
struct call_wait first_call_wait(struct task task, struct span window);
/* The address for which it waited through most of the window; or NULL. */
const char *service_awaited(struct task task, struct span window);

/* Gives operations names that last, are bounded in number, and hold none of the users' data. */
#pragma once

#include "base/names.h"
#include "protocols/parser.h"

struct naming;

/* NULL when memory runs out. Its names are kept in `names`. */
struct naming *naming_new(struct names *names);
void naming_free(struct naming *naming);
/* Call once for each request: how often a name comes decides whether it is kept. */
const char *naming_operation(struct naming *naming, const char *service, const struct frame *frame);
const char *naming_status(struct naming *naming, struct frame_text status);

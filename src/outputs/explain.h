/* One message in full: its verdict, its stages as a waterfall, and its evidence on the same axis.
 */
#pragma once

#include "analysis/waterfall.h"
#include "outputs/terminal.h"

void explain_print(const struct terminal *terminal, const struct waterfall *waterfall,
                   const struct summary *summary);

/* These write raw text with no line end, for the caller to escape. */
/* "pid 7, 64 bytes, no reply (reset)"; may be empty. */
void explain_particulars(struct buffer *out, const struct message *message);
/* "GET /users/ (http1), status 200, made for #7"; may be empty. */
void explain_request(struct buffer *out, const struct message *message);
/* "backup (pid 812), CPU 0, estimated"; may be empty. */
/* It leaves out `root_stack`, which the caller shows. That may be NULL. */
void explain_evidence(struct buffer *out, const struct evidence *evidence, const char *root_stack);

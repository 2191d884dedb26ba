/* The parts of a finding that say which operation blocked which. */
#pragma once

#include "analysis/findings.h"
#include "base/buffer.h"

/* The one in which most of its delay arose, or NULL. */
const char *finding_operation(const struct finding *finding);
/* If nearly all of its work was one operation's, writes "KEYS from ADDRESS ran", and says so. */
bool finding_put_worker(struct buffer *out, const struct finding *finding);
/* "during SET, ", or nothing. */
void finding_put_during(struct buffer *out, const struct finding *finding);
/* " (GET and SET)", or nothing. */
void finding_put_names(struct buffer *out, const struct leaders *leaders);
void finding_operations_json(struct buffer *out, const struct finding *finding);

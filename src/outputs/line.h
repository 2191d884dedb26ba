/* One message, packet or shift as a line for people. */
#pragma once

#include "analysis/judge.h"
#include "base/units.h"
#include "model/record.h"
#include "outputs/terminal.h"

/* Times are shown in cycles if `counter_hz` is not 0. */
void line_message(const struct terminal *terminal, uint64_t number, int64_t total_ns,
                  const struct operation *operation, const struct verdict *verdict,
                  int64_t counter_hz);
/* Says where it was, as one of several tiers' messages, and only the cause of a spike. */
void line_in_trace(const struct terminal *terminal, const struct judged *judged);
/* As line_message(), but it marks a message that is guessed or has no time. */
void line_judged(const struct terminal *terminal, const struct judged *judged, int64_t counter_hz);
/* The words after the cross, with no line end. */
void line_verdict(struct buffer *out, const struct verdict *verdict, int64_t counter_hz);
void line_packet(const struct terminal *terminal, const struct packet *packet);
/* With no line end, for the caller to wrap. `origin_ns` is the start of the run. */
void line_shift(struct buffer *out, const struct shift *shift, int64_t origin_ns);
/* "both", or "all 4". */
struct label line_all(uint32_t count);
/* "held by psql (pid 7) for #12 during app_work: vacuum". `number` may be 0. */
void line_holder(struct buffer *out, enum reason waited, const struct lock_holder *holder,
                 uint64_t number);

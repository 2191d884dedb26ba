/* Writes JSON a value at a time, with the commas between. `name` is NULL inside an array. */
#pragma once

#include "analysis/verdict.h"
#include "base/buffer.h"
#include "base/histogram.h"

/* The caller writes the value. */
void json_key(struct buffer *out, const char *name);
/* The caller closes the bracket. */
void json_open(struct buffer *out, const char *name, const char *bracket);
void json_number(struct buffer *out, const char *name, int64_t value);
void json_number_or_null(struct buffer *out, const char *name, int64_t value, bool known);
void json_count(struct buffer *out, const char *name, uint64_t value);
/* To six digits. */
void json_real(struct buffer *out, const char *name, double value);
/* With that many digits after the point. */
void json_decimal_or_null(struct buffer *out, const char *name, double value, int digits,
                          bool known);
void json_string(struct buffer *out, const char *name, const char *value);
void json_boolean(struct buffer *out, const char *name, bool value);
void json_boolean_or_null(struct buffer *out, const char *name, bool value, bool known);
/* null if it is empty. */
void json_text(struct buffer *out, const char *name, const char *value);

void json_statistics(struct buffer *out, const struct histogram *times);
/* What a request asked for, its status, its trace ids and its parent. */
void json_request(struct buffer *out, const struct message *message);
/* The fields that name a stage, and those of a blame. */
void json_stage(struct buffer *out, const struct stage *stage);
void json_blame(struct buffer *out, const struct blame *blame);
/* `reason` and `stack`. */
void json_detail(struct buffer *out, enum reason reason, const char *stack);
/* null if there is none. `number` is of its message, or 0. */
void json_holder(struct buffer *out, const struct lock_holder *holder, uint64_t number);
/* A blame's detail, and what the message waited for: `behind`, `workers` and `holder`. */
void json_waits(struct buffer *out, const struct blame *blame);
/* The same for a verdict, with `root` and `chain_broken`. */
void json_chain(struct buffer *out, const struct verdict *verdict);

/* The names of one connection's prepared statements. */
#pragma once

#include "base/hash_table.h"
#include "protocols/sql.h"

/* Past this, those that have not been used lately are forgotten. */
#define STATEMENTS_MAX 1024
#define UNKNOWN_STATEMENT "(unknown prepared statement)"

/* Zero-initialise. */
struct statements {
    struct hash_table table;
    uint64_t uses; /* so far */
};

/* For one that was prepared unseen, or has been forgotten. */
extern const struct sql_name unknown_statement;

void statements_free(struct statements *statements);
/* Names the statement of this key by its text, in place of any earlier one. */
void statements_prepare(struct statements *statements, uint64_t key, const struct sql_text *text,
                        struct trace_context *trace);
/* Never NULL. It lasts until the next change. */
const struct sql_name *statements_find(struct statements *statements, uint64_t key);
void statements_rekey(struct statements *statements, uint64_t key, uint64_t new_key);
void statements_forget(struct statements *statements, uint64_t key);

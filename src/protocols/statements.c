#include "protocols/statements.h"

#include <stdlib.h>

const struct sql_name unknown_statement = {sizeof(UNKNOWN_STATEMENT) - 1, UNKNOWN_STATEMENT};

struct statement {
    struct hash_link link;
    uint64_t key;
    uint64_t last_use;
    struct sql_name name;
};

void statements_free(struct statements *statements)
{
    hash_table_free(&statements->table, free);
}

static struct statement *find(const struct statements *statements, uint64_t key)
{
    struct statement *found = hash_table_first(&statements->table, hash_u64(key));
    while (found && found->key != key)
        found = hash_table_next(&found->link);
    return found;
}

static bool find_least_use(void *least, void *statement)
{
    uint64_t use = ((const struct statement *)statement)->last_use;
    if (use < *(uint64_t *)least)
        *(uint64_t *)least = use;
    return false;
}

static bool free_if_unused(void *since, void *statement)
{
    bool is_unused = ((const struct statement *)statement)->last_use <= *(const uint64_t *)since;
    if (is_unused)
        free(statement);
    return is_unused;
}

/* Forgets those that were last used in the first quarter of the time since the stalest was. */
static void make_room(struct statements *statements)
{
    uint64_t since = statements->uses;
    hash_table_sweep(&statements->table, find_least_use, &since);
    since += (statements->uses - since) / 4;
    hash_table_sweep(&statements->table, free_if_unused, &since);
}

static struct statement *add(struct statements *statements, uint64_t key)
{
    if (statements->table.count == STATEMENTS_MAX)
        make_room(statements);
    struct statement *statement = malloc(sizeof(*statement));
    if (statement) {
        statement->key = key;
        statement->last_use = ++statements->uses;
        hash_table_add(&statements->table, &statement->link, hash_u64(key));
    }
    return statement;
}

void statements_prepare(struct statements *statements, uint64_t key, const struct sql_text *text,
                        struct trace_context *trace)
{
    struct statement *statement = find(statements, key);
    if (statement || (statement = add(statements, key)))
        sql_name(text, &statement->name, trace);
}

const struct sql_name *statements_find(struct statements *statements, uint64_t key)
{
    struct statement *statement = find(statements, key);
    if (!statement)
        return &unknown_statement;
    statement->last_use = ++statements->uses;
    return &statement->name;
}

void statements_rekey(struct statements *statements, uint64_t key, uint64_t new_key)
{
    statements_forget(statements, new_key);
    struct statement *statement = find(statements, key);
    if (statement) {
        hash_table_remove(&statements->table, &statement->link);
        statement->key = new_key;
        hash_table_add(&statements->table, &statement->link, hash_u64(new_key));
    }
}

void statements_forget(struct statements *statements, uint64_t key)
{
    struct statement *statement = find(statements, key);
    if (statement) {
        hash_table_remove(&statements->table, &statement->link);
        free(statement);
    }
}

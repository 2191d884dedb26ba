/* Names a SQL statement by its text, without its literals and comments. */
#pragma once

#include "base/buffer.h"
#include "protocols/parser.h"

enum sql_dialect {
    SQL_POSTGRES,
    SQL_MYSQL,
};

/* Whether a backslash escapes a quote in a plain string. Each server has a setting for it. */
enum sql_backslashes {
    BACKSLASHES_UNKNOWN,
    BACKSLASHES_ESCAPE,
    BACKSLASHES_PLAIN,
};

struct sql_text {
    struct cursor bytes;
    bool is_cut; /* its end was not seen */
    enum sql_dialect dialect;
    enum sql_backslashes backslashes;
};

struct sql_name {
    uint8_t length;
    char text[OPERATION_SIZE - 1];
};

/* Sets `trace` if a comment holds a traceparent, as sqlcommenter writes it. */
void sql_name(const struct sql_text *text, struct sql_name *name, struct trace_context *trace);
/* "PREPARE" and the statement's name. */
void sql_name_preparing(struct frame_text statement, struct sql_name *name);
/* Whether it starts as a statement does. `is_whole` says that no more of it will be shown. */
enum parsed sql_recognise(struct cursor bytes, enum sql_dialect dialect, bool is_whole);

static inline struct frame_text sql_name_text(const struct sql_name *name)
{
    return (struct frame_text){name->text, name->length};
}

#include "protocols/sql_words.h"

enum showing sql_showing_of(struct word verb)
{
    static const char *const all[] = {
        "SELECT",   "INSERT",   "UPDATE",  "DELETE",  "BEGIN",      "COMMIT",  "END",     "WITH",
        "START",    "CALL",     "REPLACE", "MERGE",   "VALUES",     "TABLE",   "COPY",    "SHOW",
        "EXPLAIN",  "DESCRIBE", "DESC",    "PREPARE", "EXECUTE",    "DECLARE", "FETCH",   "MOVE",
        "LOCK",     "UNLOCK",   "DO",      "USE",     "TRUNCATE",   "VACUUM",  "ANALYZE", "REINDEX",
        "CLUSTER",  "REFRESH",  "DISCARD", "RESET",   "CHECKPOINT", "ABORT",   "FLUSH",   "LOAD",
        "OPTIMIZE", "CHECK",    "REPAIR",  "HANDLER", "XA",         "STOP",    NULL};
    static const char *const subject[] = {"SET",    "ROLLBACK", "CREATE", "ALTER",
                                          "DROP",   "GRANT",    "REVOKE", "CHANGE",
                                          "RENAME", "COMMENT",  NULL};
    static const char *const verb_only[] = {"SAVEPOINT",
                                            "RELEASE",
                                            "DEALLOCATE",
                                            "CLOSE",
                                            "LISTEN",
                                            "UNLISTEN",
                                            "NOTIFY",
                                            "KILL",
                                            "BASE_BACKUP",
                                            "IDENTIFY_SYSTEM",
                                            "START_REPLICATION",
                                            "CREATE_REPLICATION_SLOT",
                                            NULL};
    if (word_is_among(verb, all))
        return SHOWS_ALL;
    if (word_is_among(verb, subject))
        return SHOWS_SUBJECT;
    return word_is_among(verb, verb_only) ? SHOWS_VERB : SHOWS_NOTHING;
}

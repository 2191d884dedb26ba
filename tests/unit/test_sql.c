/* The names of SQL statements, which must hold none of their literals or comments. */
#include "protocols/statements.h"
#include "support.h"

#define TRACEPARENT \
    "/*route='a',traceparent='00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01'*/"

struct example {
    const char *text, *name;
};

static const char *name_of(struct sql_text text, const char *sql, size_t size,
                           struct trace_context *trace)
{
    static char shown[OPERATION_SIZE];
    struct sql_name name;
    char *copy = must(malloc(max_size(size, 1)));
    text.bytes = cursor_over(memcpy(copy, sql, size), size);
    sql_name(&text, &name, trace);
    free(copy);
    snprintf(shown, sizeof(shown), "%.*s", name.length, name.text);
    return shown;
}

/* Each is also cut at every offset. "secret" and the digit 7 are only ever users' data. */
static void check(enum sql_dialect dialect, enum sql_backslashes backslashes,
                  const struct example *examples)
{
    for (; examples->text; examples++) {
        struct sql_text text = {.dialect = dialect, .backslashes = backslashes};
        size_t size = strlen(examples->text);
        assert_string_equal(name_of(text, examples->text, size, NULL), examples->name);
        for (text.is_cut = true; size; size--) {
            const char *name = name_of(text, examples->text, size, NULL);
            if (strstr(name, "sec") || strchr(name, '7'))
                assert_string_equal(name, examples->name);
        }
    }
}

TEST(what_both_dialects_share)
{
    static const struct example examples[] = {
        {"SELECT v FROM t WHERE id = 7;", "SELECT v FROM t WHERE id = ?"},
        {"  select\n\tv2 ,w from t1 where a=-7 and b > 7.7e-7 or c < .7 ",
         "select v2, w from t1 where a=? and b > ? or c < ?"},
        {"UPDATE t SET a = a + -7, b = b-7, c = 0x7f", "UPDATE t SET a = a + ?, b = b-?, c = ?"},
        {"SELECT 'secret''secret', 1 + ''", "SELECT ? + ?"},
        {"SELECT a = x'7f', b = B'1', c = N'secret', d = _utf8'secret', date'7'",
         "SELECT a = ?, b = ?, c = ?, d = ?, date?"},
        {"SELECT a IS NULL, b IS NOT NULL, c = TRUE", "SELECT a IS NULL, b IS NOT NULL, c = ?"},
        {"/* secret ' */ SELECT/*secret*/a -- secret '\nFROM t -- secret", "SELECT a FROM t"},
        {"DELETE FROM t WHERE id IN (7)", "DELETE FROM t WHERE id IN (?)"},
        {"DELETE FROM t WHERE id IN ( 7,7 , 'secret', -7 )", "DELETE FROM t WHERE id IN (?)"},
        {"INSERT INTO t(a, b) VALUES (7, now(), 'secret'),(7, now(), NULL) RETURNING a",
         "INSERT INTO t(a, b) VALUES (?, now(), ?) RETURNING a"},
        {"BEGIN; SET LOCAL app.user TO secret; (SELECT 7);;",
         "BEGIN; SET LOCAL app.user ?; (SELECT ?)"},
        {"SET token = secret", "SET token = ?"},
        {"CREATE USER secret WITH PASSWORD secret", "CREATE USER ?"},
        {"GRANT ALL ON t TO secret IDENTIFIED BY 'secret'", "GRANT ALL ON t TO ?"},
        {"SAVEPOINT s7_x7", "SAVEPOINT ?"},
        {"SELECT * FROM t WHERE a = 'O'secret' AND b = 'secret'",
         "SELECT * FROM t WHERE a = ? ..."},
        {"SELECT 'secret", "SELECT ? ..."},
        {"SELECT a /* secret", "SELECT a ..."},
        {"SELECT 'a\\\\', b", "SELECT ?, b"},
        {"SELECT 'a\\' secret', 'secret'", "SELECT ? ..."},
        {"SELECT 'a\\', ' secret'", "SELECT ? ..."},
        {"secret secret", "(other statement)"},
        {"-- secret", "(empty statement)"},
        {0},
    };
    check(SQL_POSTGRES, BACKSLASHES_UNKNOWN, examples);
    check(SQL_MYSQL, BACKSLASHES_UNKNOWN, examples);
}

TEST(postgres_has_dollar_quotes_escape_strings_and_nested_comments)
{
    static const struct example examples[] = {
        {"SELECT \"t\".\"a\"\"b\" FROM t WHERE a$1 = $1 AND j #> $2",
         "SELECT \"t\".\"a\"\"b\" FROM t WHERE a$1 = ? AND j #> ?"},
        {"SELECT $$secret ' $$ || $a$ secret $$ $b$ secret $a$ FROM t", "SELECT ? || ? FROM t"},
        {"SELECT E'secret\\' secret' || U&'secret' FROM t", "SELECT ? || ? FROM t"},
        {"SELECT e'a'\n'\\' secret'", "SELECT ? ? ..."},
        {"SELECT 'a\\' || ' secret'", "SELECT ? || ?"},
        {"SELECT /* a /* secret */ secret */ b", "SELECT b"},
        {"SELECT -- a\r'\nsecret'", "SELECT ?"},
        {"SELECT a = ANY(ARRAY[7, 7]) OR b IN ($1::uuid, $2::uuid)",
         "SELECT a = ANY(ARRAY[?]) OR b IN (?::uuid)"},
        {"SET standard_conforming_strings = off; SELECT '\\' secret'",
         "SET standard_conforming_strings = ?; SELECT ? ..."},
        {"NOTIFY user_7, 'secret'", "NOTIFY ?"},
        {0},
    };
    check(SQL_POSTGRES, BACKSLASHES_PLAIN, examples);
}

TEST(mysql_has_double_quoted_strings_and_more_kinds_of_comment)
{
    static const struct example examples[] = {
        {"SELECT `a b` FROM t WHERE c = \"secret\"\"\\\" ' secret\" OR d = 'secret\\' secret'",
         "SELECT `a b` FROM t WHERE c = ? OR d = ?"},
        {"SELECT a # secret ' \r secret\n, 1--'\nsecret'", "SELECT a, ?--?"},
        {"SELECT /*!70000 secret */ /*+ secret(7) */ a", "SELECT a"},
        {"SELECT /*!50000 '*/ secret' */ a", "SELECT ..."},
        {"SELECT /* /* */ secret */ a", "SELECT ..."},
        {"SELECT '\xbf\\\\' secret'", "SELECT ? ..."},
        {"SELECT $$ secret $$", "SELECT ? ..."},
        {"SET PASSWORD FOR secret = PASSWORD('secret')", "SET PASSWORD ?"},
        {"ALTER USER `secret`@`%` IDENTIFIED BY \"secret\"", "ALTER USER ?"},
        {0},
    };
    check(SQL_MYSQL, BACKSLASHES_ESCAPE, examples);
}

static const char *name_of_list(const char *start, const char *item, size_t count, const char *end,
                                size_t unseen, struct trace_context *trace)
{
    struct buffer sql = {0};
    buffer_puts(&sql, start);
    for (size_t i = 0; i < count; i++)
        buffer_printf(&sql, "%s%s", i ? ", " : "", item);
    buffer_puts(&sql, end);
    const char *name = name_of((struct sql_text){.is_cut = unseen > 0}, (const char *)sql.data,
                               sql.size - unseen, trace);
    buffer_free(&sql);
    return name;
}

TEST(a_long_statement_keeps_its_table_and_one_name)
{
    for (size_t unseen = 0; unseen < 60; unseen++)
        assert_string_equal(
            name_of_list("INSERT INTO t VALUES ", "(7, now(), 'secret')", 500, "", unseen, NULL),
            unseen ? "INSERT INTO t VALUES (?, now(), ?) ..."
                   : "INSERT INTO t VALUES (?, now(), ?)");
    assert_string_equal(name_of_list("SELECT ", "f(u.a, 7)", 90, " FROM u WHERE id = 7", 0, NULL),
                        "SELECT f(u.a, ?), ... FROM u WHERE id = ?");
    const char *name = name_of_list("UPDATE t SET ", "\xc3\xa9t\xc3\xa9 = 7", 90, "", 0, NULL);
    assert_between(strlen(name), OPERATION_SIZE - 16, OPERATION_SIZE - 1);
    assert_string_equal(name + strlen(name) - 4, " ...");
    assert_true((uint8_t)name[strlen(name) - 5] != 0xc3);
}

TEST(a_comment_s_traceparent_is_found_however_long_the_statement)
{
    for (size_t count = 1; count < 200; count *= 10) {
        struct trace_context trace = {0};
        name_of_list("UPDATE t SET ", "a = 7", count, " " TRACEPARENT ";", 0, &trace);
        assert_memory_equal(trace.trace_id, "\x0a\xf7\x65\x19", 4);
        assert_memory_equal(trace.span_id, "\xb7\xad\x6b\x71\x69\x20\x33\x31", 8);
    }
}

/* The literals and comments are right for the setting, which is known or not. */
TEST(no_mixture_of_quoting_lets_a_secret_through)
{
    static const char *const fillings[] = {"secret", " secret ", "--", "/*", "*/", "#",
                                           "$$",     "`",        ";",  "\n", ",",  "("};
    uint64_t seed = 1;
    for (unsigned round = 0; round < 100000; round++) {
        bool escapes = round & 1, is_mysql = round & 2, is_known = round & 4;
        struct buffer sql = {0};
        buffer_puts(&sql, "SELECT a");
        for (int literal = 0; literal < 4; literal++) {
            char quote = is_mysql && random_chance(&seed, 40) ? '"' : '\'';
            bool is_e = !is_mysql && random_chance(&seed, 20);
            buffer_printf(&sql, " + %s%c", is_e ? "E" : "", quote);
            for (int64_t parts = random_below(&seed, 6); parts; parts--) {
                int64_t part = random_below(&seed, ARRAY_SIZE(fillings) + 6);
                if (part < (int64_t)ARRAY_SIZE(fillings))
                    buffer_puts(&sql, fillings[part]);
                else if (part % 2)
                    buffer_puts(&sql, escapes || is_e ? "\\\\" : "\\");
                else
                    buffer_printf(&sql, "%c%c", (escapes || is_e) && part % 4 ? '\\' : quote,
                                  quote);
            }
            buffer_printf(&sql, "%c%s", quote, random_chance(&seed, 20) ? "/* ' secret */" : "");
        }
        struct sql_text text = {.is_cut = round & 8,
                                .dialect = is_mysql ? SQL_MYSQL : SQL_POSTGRES};
        if (is_known)
            text.backslashes = escapes ? BACKSLASHES_ESCAPE : BACKSLASHES_PLAIN;
        size_t size = text.is_cut ? (size_t)random_below(&seed, (int64_t)sql.size) : sql.size;
        const char *name = name_of(text, (const char *)sql.data, size, NULL);
        if (strstr(name, "sec"))
            assert_string_equal(name, take_text(&sql));
        buffer_free(&sql);
    }
}

TEST(the_statements_in_use_outlast_any_number_of_others)
{
    struct statements statements = {0};
    struct sql_text text = {.bytes = cursor_over("COMMIT", 6)};
    for (uint64_t key = 0; key < 100000; key++) {
        statements_prepare(&statements, key, &text, NULL);
        assert_int_equal(statements_find(&statements, key)->length, 6);
        assert_int_equal(statements_find(&statements, 0)->length, 6);
        assert_true(statements.table.count <= STATEMENTS_MAX);
    }
    assert_int_equal(statements_find(&statements, 1)->text[0], '(');
    statements_free(&statements);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_both_dialects_share),
        cmocka_unit_test(postgres_has_dollar_quotes_escape_strings_and_nested_comments),
        cmocka_unit_test(mysql_has_double_quoted_strings_and_more_kinds_of_comment),
        cmocka_unit_test(a_long_statement_keeps_its_table_and_one_name),
        cmocka_unit_test(a_comment_s_traceparent_is_found_however_long_the_statement),
        cmocka_unit_test(no_mixture_of_quoting_lets_a_secret_through),
        cmocka_unit_test(the_statements_in_use_outlast_any_number_of_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/*
 * Each literal becomes "?", and a list of like items becomes its first. Wherever the server might
 * read the quoting another way, the name ends with "...".
 */
#include "protocols/sql.h"

#include "protocols/sql_words.h"
#include "protocols/traceparent.h"

#define NAME_MAX_LENGTH (OPERATION_SIZE - 1)
#define DEPTH_MAX 32
/* A longer list of columns is shortened, to leave room for the table and the conditions. */
#define COLUMNS_MAX_LENGTH 72
/* How much of a text must be free of control characters for it to be taken for SQL. */
#define TEXT_CHECKED 32
/* How far from the end a closing comment is searched, when the scan has stopped short of it. */
#define TAIL_SEARCHED 512
#define ELLIPSIS " ..."

struct scan {
    const uint8_t *at, *end;
    const struct sql_text *text;
    enum sql_backslashes backslashes;
    struct trace_context *trace;
    enum showing showing;
    bool has_gap;        /* space or a comment came before this token */
    bool hides_value;    /* until the statement ends */
    bool hides_columns;  /* until FROM */
    bool is_negated;     /* the last word was IS or NOT */
    size_t columns;      /* where the outermost SELECT's list begins in `out`, while in it */
    size_t first_comma;  /* of that list */
    size_t first_string; /* where it ends in `out` */
    size_t depth, length;
    uint16_t items[DEPTH_MAX];    /* where the item after each open list's last comma begins */
    char out[2 * OPERATION_SIZE]; /* with room for an item that is yet to be folded */
};

static uint8_t peek(const struct scan *scan, size_t ahead)
{
    return (size_t)(scan->end - scan->at) > ahead ? scan->at[ahead] : 0;
}

static char last_written(const struct scan *scan)
{
    if (!scan->length)
        return '(';
    return scan->out[scan->length - 1];
}

static const uint8_t *find(const uint8_t *at, const uint8_t *end, const void *wanted, size_t length)
{
    for (; (at = memchr(at, *(const uint8_t *)wanted, (size_t)(end - at))) != NULL; at++)
        if ((size_t)(end - at) >= length && memcmp(at, wanted, length) == 0)
            return at;
    return NULL;
}

static void find_traceparent(const uint8_t *at, const uint8_t *end, struct trace_context *trace)
{
    static const char key[] = "traceparent='";
    if (!trace || !(at = find(at, end, key, strlen(key))))
        return;
    at += strlen(key);
    const uint8_t *quote = memchr(at, '\'', (size_t)(end - at));
    if (quote)
        traceparent_read((struct frame_text){(const char *)at, (size_t)(quote - at)}, trace);
}

/* The functions that take a token return false if the scan must stop there. */

static bool skip_block_comment(struct scan *scan)
{
    bool is_mysql = scan->text->dialect == SQL_MYSQL;
    /* MySQL may run these, and then a quote or a comment in one could hide its end. */
    bool may_run = is_mysql && (peek(scan, 2) == '!' || peek(scan, 2) == '+' ||
                                (peek(scan, 2) == 'M' && peek(scan, 3) == '!'));
    const uint8_t *start = scan->at;
    scan->at += 2;
    for (size_t depth = 1; depth;) {
        uint8_t c = peek(scan, 0), next = peek(scan, 1);
        bool opens = c == '/' && next == '*', closes = c == '*' && next == '/';
        if (scan->at == scan->end || (opens && is_mysql) ||
            (may_run && (c == '\'' || c == '"' || c == '#' || (c == '-' && next == '-'))))
            return false;
        depth = depth + opens - closes;
        scan->at += opens || closes ? 2 : 1;
    }
    find_traceparent(start, scan->at, scan->trace);
    return true;
}

static void skip_line_comment(struct scan *scan)
{
    const uint8_t *start = scan->at;
    while (scan->at < scan->end && *scan->at != '\n' &&
           (*scan->at != '\r' || scan->text->dialect == SQL_MYSQL))
        scan->at++;
    find_traceparent(start, scan->at, scan->trace);
}

static bool skip_gap(struct scan *scan)
{
    bool is_mysql = scan->text->dialect == SQL_MYSQL;
    for (;; scan->has_gap = true) {
        uint8_t c = peek(scan, 0);
        if (is_space(c))
            scan->at++;
        else if ((c == '#' && is_mysql) ||
                 (c == '-' && peek(scan, 1) == '-' && (!is_mysql || peek(scan, 2) <= ' ')))
            skip_line_comment(scan);
        else if (c != '/' || peek(scan, 1) != '*')
            return true;
        else if (!skip_block_comment(scan))
            return false;
    }
}

/* "?, ?" becomes "?", and "(?, now()), (?, now())" becomes "(?, now())". */
static void fold(struct scan *scan)
{
    size_t item = scan->items[scan->depth], length = scan->length - item;
    if (!item || (scan->out[item] != '?' && scan->out[item] != '('))
        return;
    size_t comma = item - strlen(", ");
    if (comma >= length && memcmp(scan->out + comma - length, scan->out + item, length) == 0) {
        scan->length = comma;
        scan->items[scan->depth] = 0;
        scan->first_comma = scan->first_comma == comma ? 0 : scan->first_comma;
    }
}

static bool append(struct scan *scan, const void *token, size_t length)
{
    char last = last_written(scan);
    bool is_spaced = scan->has_gap && last != '(' && last != '[' && last != ' ';
    scan->has_gap = false;
    if (scan->hides_value || scan->hides_columns)
        return true;
    if (scan->length + is_spaced + length > sizeof(scan->out))
        return false;
    if (is_spaced)
        scan->out[scan->length++] = ' ';
    memcpy(scan->out + scan->length, token, length);
    scan->length += length;
    if (length)
        fold(scan);
    return true;
}

static bool append_literal(struct scan *scan)
{
    return append(scan, "?", 1);
}

static bool hide_value(struct scan *scan)
{
    scan->has_gap = true;
    bool fits = append_literal(scan);
    scan->hides_value = true;
    return fits;
}

/* Quotes that do not match, as from a value that nobody escaped, put all after the first in doubt.
 */
static bool stop_at_first_string(struct scan *scan)
{
    scan->length = min_size(scan->length, scan->first_string);
    return false;
}

static bool take_string(struct scan *scan, enum sql_backslashes backslashes)
{
    uint8_t quote = *scan->at++;
    if (!append_literal(scan))
        return false;
    scan->first_string = min_size(scan->first_string, scan->length);
    for (;;) {
        const uint8_t *found = memchr(scan->at, quote, (size_t)(scan->end - scan->at));
        if (!found)
            return !scan->text->is_cut && stop_at_first_string(scan);
        const uint8_t *run = found;
        while (backslashes != BACKSLASHES_PLAIN && run[-1] == '\\')
            run--;
        bool is_escaped = (found - run) % 2;
        /* In GBK and Shift JIS, a character's second byte can look like a backslash. */
        if ((run < found && run[-1] >= 0x80) || (is_escaped && backslashes == BACKSLASHES_UNKNOWN))
            return false;
        scan->at = found + 1;
        if (is_escaped)
            continue;
        if (peek(scan, 0) != quote)
            return !is_in_word(peek(scan, 0)) || stop_at_first_string(scan);
        scan->at++;
    }
}

static bool take_quoted_name(struct scan *scan)
{
    const uint8_t *start = scan->at++;
    for (; peek(scan, 0) != *start; scan->at++)
        if (peek(scan, 0) < ' ' || *scan->at == '\'' || *scan->at == '"' || *scan->at == 0x7f)
            return false;
    scan->at++;
    return append(scan, start, (size_t)(scan->at - start));
}

static bool take_number(struct scan *scan)
{
    for (scan->at++;; scan->at++) {
        uint8_t c = peek(scan, 0);
        bool is_exponent_sign =
            (c == '-' || c == '+') && (scan->at[-1] | 0x20) == 'e' && is_digit(peek(scan, 1));
        if (!is_letter(c) && !is_digit(c) && c != '.' && !is_exponent_sign)
            break;
    }
    /* Where a number runs into a quote, the letters at its end may say how that is read. */
    return append_literal(scan) && peek(scan, 0) != '\'' && peek(scan, 0) != '$';
}

/* A parameter, $1, or a string between two of the same $tag$. */
static bool take_dollar(struct scan *scan)
{
    if (is_digit(peek(scan, 1)))
        return take_number(scan);
    const uint8_t *tag = scan->at++;
    while (is_letter(peek(scan, 0)) || is_digit(peek(scan, 0)))
        scan->at++;
    if (peek(scan, 0) != '$' || !append_literal(scan) || scan->text->dialect == SQL_MYSQL)
        return false;
    size_t length = (size_t)(++scan->at - tag);
    const uint8_t *closing = find(scan->at, scan->end, tag, length);
    if (closing)
        scan->at = closing + length;
    return closing != NULL;
}

static struct word read_word(struct scan *scan)
{
    const uint8_t *start = scan->at, *at = start;
    while (at < scan->end && is_in_word(*at))
        at++;
    scan->at = at;
    return (struct word){start, (size_t)(at - start)};
}

static bool take_verb(struct scan *scan)
{
    struct word verb = read_word(scan);
    if (!verb.length || !(scan->showing = sql_showing_of(verb)) ||
        !append(scan, verb.start, verb.length))
        return false;
    scan->columns = word_is(verb, "SELECT") && !scan->depth ? scan->length : 0;
    scan->first_comma = 0;
    return scan->showing != SHOWS_VERB || scan->at == scan->end || hide_value(scan);
}

static bool end_columns(struct scan *scan)
{
    bool were_hidden = scan->hides_columns, had_gap = scan->has_gap;
    scan->hides_columns = false;
    scan->columns = scan->first_comma = 0;
    bool fits = !were_hidden || append(scan, "...", 3);
    scan->has_gap = had_gap || were_hidden;
    return fits;
}

static bool take_word(struct scan *scan)
{
    static const char *const before_values[] = {"TO",   "FROM", "PASSWORD",      "IDENTIFIED",
                                                "USER", "ROLE", "AUTHORIZATION", NULL};
    struct word word = read_word(scan);
    if (scan->at == scan->end && scan->text->is_cut)
        return false;
    if (word_is(word, "U") && peek(scan, 0) == '&' && peek(scan, 1) == '\'')
        scan->at++;
    if (peek(scan, 0) == '\'' && word_is(word, "E") && scan->text->dialect == SQL_POSTGRES) {
        /* A string on the next line would continue this one, and be read as it is. */
        scan->backslashes = BACKSLASHES_UNKNOWN;
        return take_string(scan, BACKSLASHES_ESCAPE);
    }
    if (peek(scan, 0) == '\'' && (word.length == 1 || word.start[0] == '_'))
        return take_string(scan, scan->backslashes);
    bool was_negated = scan->is_negated;
    scan->is_negated = word_is(word, "IS") || word_is(word, "NOT");
    if ((word_is(word, "NULL") && !was_negated) || word_is(word, "TRUE") || word_is(word, "FALSE"))
        return append_literal(scan);
    if (scan->columns && !scan->depth && word_is(word, "FROM") && !end_columns(scan))
        return false;
    return append(scan, word.start, word.length) &&
           (scan->showing != SHOWS_SUBJECT || !word_is_among(word, before_values) ||
            hide_value(scan));
}

static bool take_comma(struct scan *scan)
{
    scan->has_gap = false;
    if (scan->hides_value || scan->hides_columns)
        return true;
    scan->items[scan->depth] = 0;
    if (scan->columns && !scan->depth && !scan->first_comma)
        scan->first_comma = scan->length;
    if (!append(scan, ", ", 2))
        return false;
    scan->items[scan->depth] = (uint16_t)scan->length;
    return true;
}

static bool end_statement(struct scan *scan)
{
    scan->has_gap = scan->hides_value = false;
    bool fits = end_columns(scan);
    /* It may have changed the setting. */
    if (scan->showing == SHOWS_SUBJECT)
        scan->backslashes = BACKSLASHES_UNKNOWN;
    scan->has_gap = false;
    scan->depth = scan->items[0] = 0;
    fits = fits && (!scan->showing || append(scan, "; ", 2));
    scan->showing = SHOWS_NOTHING;
    return fits;
}

static bool take_mark(struct scan *scan)
{
    uint8_t mark = *scan->at++;
    if (mark == ',')
        return take_comma(scan);
    if (mark == ';')
        return end_statement(scan);
    if (mark == ')' || mark == ']') {
        scan->has_gap = false;
        scan->depth -= scan->depth > 0;
    }
    if (mark < ' ' || mark == 0x7f || mark == '\\' || !append(scan, &mark, 1))
        return false;
    if (mark == '(' || mark == '[') {
        if (scan->depth + 1 == DEPTH_MAX)
            return false;
        scan->items[++scan->depth] = 0;
    }
    return mark != '=' || scan->showing != SHOWS_SUBJECT || hide_value(scan);
}

static bool starts_number(const struct scan *scan)
{
    uint8_t c = *scan->at, before = (uint8_t)last_written(scan);
    if (c != '-' && c != '.')
        return is_digit(c);
    bool follows_value = !scan->has_gap && (is_in_word(before) || strchr(")]?\"`", before));
    return is_digit(peek(scan, 1)) && !follows_value;
}

static bool take_token(struct scan *scan)
{
    uint8_t c = *scan->at;
    bool is_mysql = scan->text->dialect == SQL_MYSQL;
    if (!scan->showing && c != '(' && c != ';')
        return take_verb(scan);
    if (is_letter(c))
        return take_word(scan);
    if (c == '\'' || (c == '"' && is_mysql))
        return take_string(scan, scan->backslashes);
    if (c == '"' || c == '`')
        return (is_mysql || c == '"') && take_quoted_name(scan);
    if (c == '$')
        return take_dollar(scan);
    return starts_number(scan) ? take_number(scan) : take_mark(scan);
}

/* Whether it came to the end. */
static bool take_all(struct scan *scan)
{
    while (skip_gap(scan)) {
        if (scan->at == scan->end)
            return end_columns(scan) && !scan->text->is_cut;
        if (!take_token(scan))
            break;
        if (scan->first_comma && !scan->hides_columns &&
            scan->length > scan->columns + COLUMNS_MAX_LENGTH) {
            scan->length = scan->first_comma + strlen(", ");
            scan->hides_columns = true;
            memset(scan->items, 0, sizeof(scan->items));
        }
    }
    return false;
}

/* So that the name does not depend on which row of many the scan stopped in. */
static void drop_unfinished_item(struct scan *scan)
{
    for (size_t depth = 0; depth <= scan->depth; depth++) {
        size_t item = scan->items[depth];
        if (item && item <= scan->length &&
            (item == scan->length || scan->out[item] == '(' || scan->out[item] == '?'))
            scan->length = item - strlen(", ");
    }
}

static void set_name(struct sql_name *name, const char *text, size_t length, bool is_whole)
{
    size_t room = NAME_MAX_LENGTH - strlen(ELLIPSIS);
    if (length > (is_whole ? NAME_MAX_LENGTH : room)) {
        is_whole = false;
        for (length = room; length && is_in_word((uint8_t)text[length]);)
            length--;
    }
    while (length && (text[length - 1] == ' ' || text[length - 1] == ';'))
        length--;
    if (!length) {
        text = is_whole ? "(empty statement)" : "(other statement)";
        length = strlen(text);
        is_whole = true;
    }
    memcpy(name->text, text, length);
    if (!is_whole)
        memcpy(name->text + length, ELLIPSIS, strlen(ELLIPSIS));
    name->length = (uint8_t)(length + (is_whole ? 0 : strlen(ELLIPSIS)));
}

static void begin_scan(struct scan *scan, const struct sql_text *text, struct trace_context *trace)
{
    memset(scan, 0, offsetof(struct scan, out));
    scan->at = text->bytes.at;
    scan->end = text->bytes.end;
    /* Some of MySQL's clients send the zero that ends their string. */
    scan->end -= scan->end > scan->at && !scan->end[-1];
    scan->text = text;
    scan->backslashes = text->backslashes;
    scan->trace = trace;
    scan->first_string = SIZE_MAX;
}

static void search_closing_comment(const struct scan *scan)
{
    const uint8_t *end = scan->end;
    while (end > scan->at && (is_space(end[-1]) || end[-1] == ';'))
        end--;
    if (end - scan->at < 2 || memcmp(end - 2, "*/", 2) != 0)
        return;
    const uint8_t *at = end - min_size((size_t)(end - scan->at), TAIL_SEARCHED);
    for (const uint8_t *opening; (opening = find(at, end, "/*", 2)) != NULL;)
        at = opening + 2;
    find_traceparent(at, end, scan->trace);
}

void sql_name(const struct sql_text *text, struct sql_name *name, struct trace_context *trace)
{
    struct scan scan;
    begin_scan(&scan, text, trace);
    bool is_whole = take_all(&scan);
    if (!is_whole)
        drop_unfinished_item(&scan);
    if (!is_whole && !text->is_cut)
        search_closing_comment(&scan);
    set_name(name, scan.out, scan.length, is_whole);
}

void sql_name_preparing(struct frame_text statement, struct sql_name *name)
{
    char text[2 * OPERATION_SIZE] = "PREPARE ";
    size_t length = strlen(text);
    memcpy(text + length, statement.start, statement.length);
    set_name(name, text, length + statement.length, true);
}

enum parsed sql_recognise(struct cursor bytes, enum sql_dialect dialect, bool is_whole)
{
    for (size_t i = 0; i < min_size(cursor_left(&bytes), TEXT_CHECKED); i++)
        if (bytes.at[i] < ' ' && !is_space(bytes.at[i]) &&
            (bytes.at[i] || i + 1 < cursor_left(&bytes)))
            return PARSED_BAD;
    struct sql_text text = {.bytes = bytes, .dialect = dialect};
    struct scan scan;
    begin_scan(&scan, &text, NULL);
    bool is_readable;
    while ((is_readable = skip_gap(&scan)) && peek(&scan, 0) == '(')
        scan.at++;
    struct word verb = read_word(&scan);
    if (scan.at == scan.end && !is_whole)
        return PARSED_SHORT;
    bool is_apart = scan.at == scan.end || is_space(*scan.at) || *scan.at == ';';
    return is_readable && is_apart && verb.length && sql_showing_of(verb) ? PARSED_OK : PARSED_BAD;
}

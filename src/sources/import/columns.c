#include "sources/import/columns.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "sources/import/numeral.h"

#define SOCKPERF_COLUMNS (SOCKPERF_STAMPS | COLUMN_BIT(COLUMN_HALF_TRIP) | COLUMN_BIT(COLUMN_TRIP))

static const char *const names[COLUMN_COUNT] = {
    [OWN_SEND] = "send_ts",      [OWN_HW] = "hw_ts",          [OWN_SW] = "sw_ts",
    [OWN_APP] = "app_ts",        [OWN_TX_APP] = "tx_app_ts",  [OWN_TX_HW] = "tx_hw_ts",
    [COLUMN_TX_TIME] = "txTime", [COLUMN_RX_TIME] = "rxTime", [COLUMN_HALF_TRIP] = "latency",
    [COLUMN_TRIP] = "rtt",       [COLUMN_SEQUENCE] = "seq",   [COLUMN_STREAM] = "stream",
};

const char *column_name(int column)
{
    return names[column];
}

/* In lower case, and without spaces or punctuation: "HW TS (µs)" gives "hwtsµs". */
static struct label plain_name(const char *name)
{
    struct label plain = {""};
    size_t length = 0;
    for (const unsigned char *at = (const unsigned char *)name; *at; at++) {
        if (at[0] == 0xc2 && at[1] == 0xa0) /* a no-break space */
            at++;
        else if ((isalnum(*at) || *at >= 0x80) && length + 1 < sizeof(plain.text))
            plain.text[length++] = (char)tolower(*at);
    }
    return plain;
}

static int choose_column(struct column_choices *choices, char *choice, struct error *err)
{
    char *name = strchr(choice, '=');
    if (!name || !plain_name(name).text[0])
        return fail(err, -EINVAL, "'%s' names no column; write it like hw_ts=nic_time:us", choice);
    *name++ = '\0';
    for (int column = 0; column < COLUMN_COUNT; column++) {
        if ((COLUMN_BIT(column) & SOCKPERF_COLUMNS) ||
            strcmp(plain_name(choice).text, plain_name(names[column]).text) != 0)
            continue;
        char *unit = strrchr(name, ':');
        if (unit && !(choices->units_ns[column] = time_unit_named(unit + 1)))
            return fail(err, -EINVAL, "'%s' is not a unit; write ns, us, ms or s", unit + 1);
        if (unit)
            *unit = '\0';
        snprintf(choices->names[column].text, sizeof(choices->names[column].text), "%s", name);
        choices->any = true;
        return 0;
    }
    return fail(err, -EINVAL,
                "'%s' is not one of seq, stream, send_ts, hw_ts, sw_ts, app_ts, tx_app_ts and "
                "tx_hw_ts; the file's own name goes after the '='",
                choice);
}

int column_choices_option(const char *text, void *choices, struct error *err)
{
    int code = 0;
    do {
        char choice[160];
        size_t length = strcspn(text, ",");
        snprintf(choice, sizeof(choice), "%.*s", (int)min_size(length, sizeof(choice) - 1), text);
        code = choose_column(choices, choice, err);
        text += length;
    } while (!code && *text++);
    return code;
}

int column_unit_option(const char *text, void *target, struct error *err)
{
    struct column_choices *choices = target;
    choices->unit_ns = time_unit_named(text);
    if (!choices->unit_ns)
        return fail(err, -EINVAL, "'%s' is not a unit; write ns, us, ms or s", text);
    return 0;
}

/* The unit in a name's last word, as in "recv_us" or "NIC time (ms)"; 0 if there is none. */
static int64_t unit_at_end(const char *name)
{
    size_t length = strlen(name);
    const char *at = name + length - min_size(length, sizeof(struct label));
    for (; (at = strpbrk(at, "_ ([/.-")) != NULL; at++) {
        int64_t unit_ns = time_unit_named(plain_name(at).text);
        if (unit_ns)
            return unit_ns;
    }
    return 0;
}

/* A name may have a unit after it. */
static bool is_named(const char *cell, const char *name, int64_t *unit_ns)
{
    struct label have = plain_name(cell), want = plain_name(name);
    size_t length = strlen(want.text);
    if (strncmp(have.text, want.text, length) != 0)
        return false;
    *unit_ns = have.text[length] ? time_unit_named(have.text + length) : unit_at_end(cell);
    return !have.text[length] || *unit_ns;
}

/* The user's names come first, so that they can take over one of ours. Returns -1 for none. */
static int column_of(const char *cell, const struct column_choices *choices, int64_t *unit_ns)
{
    for (int column = 0; column < COLUMN_COUNT; column++)
        if (choices->names[column].text[0] && is_named(cell, choices->names[column].text, unit_ns))
            return column;
    for (int column = 0; column < COLUMN_COUNT; column++)
        if (!choices->names[column].text[0] && is_named(cell, names[column], unit_ns))
            return column;
    return -1;
}

static bool sounds_like_time(const char *cell)
{
    return strcasestr(cell, "_ts") || strcasestr(cell, "time") || strcasestr(cell, "stamp");
}

/* Anyone's table can have an rx_time and a tx_time, which mean something else. */
static bool is_sockperfs(const struct cells *cells, const struct header *header)
{
    return (header->columns & SOCKPERF_STAMPS) == SOCKPERF_STAMPS &&
           (strcasecmp(cells->each[0], "packet") == 0 ||
            strcasestr(cells->each[header->places[COLUMN_TX_TIME]], names[COLUMN_TX_TIME]));
}

/* Returns how many columns it found, or 0 if they make no table. */
static int match_cells(const struct cells *cells, const struct column_choices *choices,
                       struct header *header)
{
    header->width = cells->filled;
    for (size_t at = 0; at < min_size(cells->filled, CELLS_MAX); at++) {
        int64_t unit_ns = 0;
        int column = cells->each[at][0] ? column_of(cells->each[at], choices, &unit_ns) : -1;
        if (column < 0) {
            if (sounds_like_time(cells->each[at]))
                snprintf(header->unread.text, sizeof(header->unread.text), "%s", cells->each[at]);
            continue;
        }
        header->repeated |= header->columns & COLUMN_BIT(column);
        header->columns |= COLUMN_BIT(column);
        header->places[column] = at;
        header->units_ns[column] = choices->units_ns[column] ? choices->units_ns[column]
                                   : unit_ns                 ? unit_ns
                                                             : choices->unit_ns;
    }
    if (header->columns & OWN_COLUMNS)
        header->columns &= ~SOCKPERF_COLUMNS;
    else if (is_sockperfs(cells, header))
        header->columns &= SOCKPERF_COLUMNS;
    else
        return 0;
    header->repeated &= header->columns;
    for (int column = COLUMN_TX_TIME; column < TIME_COLUMNS; column++)
        header->units_ns[column] = column <= COLUMN_RX_TIME ? SECOND : MICROSECOND;
    return __builtin_popcount(header->columns);
}

bool header_parse(const char *line, const struct column_choices *choices, struct cells *scratch,
                  struct header *header)
{
    int best = 0;
    /* numpy writes its header as a comment. */
    line += strspn(line, "# ");
    for (const char *separator = ",;\t| "; *separator; separator++) {
        struct header candidate = {.separator = *separator};
        cells_split(scratch, line, *separator);
        int found = match_cells(scratch, choices, &candidate);
        /* A sentence that mentions a column is not a header. */
        if (*separator == ' ' && (size_t)found * 2 < candidate.width + (found == 1))
            continue;
        if (found > best) {
            best = found;
            *header = candidate;
        }
    }
    return best > 0;
}

#include "sources/import/cells.h"

static bool is_blank(char letter)
{
    return letter == ' ' || letter == '\t';
}

static bool ends_cell(char letter, char separator)
{
    return !letter || letter == separator || (separator == ' ' && letter == '\t');
}

/* Copies what is inside the quotes that open at `at`, and returns what follows them. */
static const char *copy_quoted(struct cells *cells, const char *at, char **out)
{
    for (at++; *at; at++) {
        if (*at == '"' && *++at != '"')
            return at;
        *(*out)++ = *at;
    }
    cells->in_quotes = true;
    return at;
}

void cells_split(struct cells *cells, const char *line, char separator)
{
    char *out = cells->text;
    cells->count = cells->filled = 0;
    cells->in_quotes = false;
    for (const char *at = line;; at++) {
        while (is_blank(*at) && (*at != separator || separator == ' '))
            at++;
        char *cell = out;
        /* ="123" keeps a spreadsheet from rounding the number. */
        at += at[0] == '=' && at[1] == '"';
        if (*at == '"')
            at = copy_quoted(cells, at, &out);
        while (!ends_cell(*at, separator))
            *out++ = *at++;
        while (out > cell && is_blank(out[-1]))
            out--;
        *out++ = '\0';
        while (is_blank(*cell))
            cell++;
        if (cells->count < CELLS_MAX)
            cells->each[cells->count] = cell;
        cells->count++;
        if (*cell)
            cells->filled = cells->count;
        if (!*at)
            return;
    }
}

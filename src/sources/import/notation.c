#include "sources/import/notation.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A spreadsheet keeps 15 digits, and a date in nanoseconds has 19. */
#define SPREADSHEET_STEP_NS (10 * MICROSECOND)
#define NINETEEN_DIGITS (SECOND * SECOND)
/* Doubles are this far apart from 2006 to 2043, in nanoseconds since 1970. */
#define DOUBLE_STEP_NS 256
/* From here on a spreadsheet shows a number with an exponent. Below, 1e+05 is only short. */
#define TWELVE_DIGITS (100 * SECOND)
#define HOUR (3600 * SECOND)
#define DAY (24 * HOUR)

struct study {
    struct notation *notation;
    const struct row_sample *sample;
    unsigned columns;
    int64_t ns[TIME_COLUMNS][SAMPLE_ROWS]; /* 0 where there is none */
};

static bool has_column(const struct study *study, int column)
{
    return study->columns & COLUMN_BIT(column);
}

static const char *cell_text(const struct study *study, size_t row, int column)
{
    return study->sample->rows[row].cells[column].text;
}

/* A row from just before midnight can come after one from just past it. */
static int64_t count_days(struct column_history *history, int64_t of_day_ns)
{
    if (of_day_ns < history->latest_ns - DAY / 2 && history->midnight_ns < TIME_MAX - 4 * DAY)
        history->midnight_ns += DAY;
    else if (of_day_ns > history->latest_ns + DAY - HOUR && history->midnight_ns > 0)
        history->midnight_ns -= DAY;
    history->latest_ns = of_day_ns;
    return history->midnight_ns + of_day_ns;
}

/*
 * printf("%ld.%ld") writes 5.000000042 as 5.42. A program that drops the zeros at a fraction's end
 * also varies its length, but then none ends in one.
 */
static bool lacks_padding(struct column_history *history, const struct numeral *numeral)
{
    if (numeral->decimals < 1 || numeral->decimals > 9)
        return false;
    history->is_padded |= numeral->billionths < SECOND / 10;
    history->fraction_lengths |= 1U << numeral->decimals;
    if ((numeral->decimals == 9 && numeral->billionths % 10 == 0) ||
        (numeral->decimals == 6 && numeral->billionths % 10000 == 0))
        history->untrimmed_lengths |= 1U << numeral->decimals;
    return !history->is_padded && (history->untrimmed_lengths >> 1 & history->fraction_lengths);
}

enum time_reading notation_read(const struct notation *notation, int column, const char *cell,
                                struct column_history *history, int64_t *ns)
{
    struct numeral numeral;
    enum cell_content content = numeral_parse(cell, notation->decimal_mark, &numeral);
    if (content == CELL_MISSING)
        return TIME_MISSING;
    int64_t unit_ns = numeral.unit_ns ? numeral.unit_ns : notation->units_ns[column];
    if (content != CELL_NUMBER || !numeral_to_ns(&numeral, unit_ns, ns))
        return TIME_DAMAGED;
    if (unit_ns == SECOND && lacks_padding(history, &numeral))
        return TIME_UNPADDED;
    if (numeral.is_time_of_day)
        *ns = count_days(history, *ns);
    return numeral.decimals < 0 && *ns >= TWELVE_DIGITS ? TIME_ROUNDED : TIME_READ;
}

int notation_check(enum time_reading reading, uint64_t line, int column, const char *cell,
                   struct error *err)
{
    if (reading == TIME_UNPADDED)
        return fail(err, -EBADMSG,
                    "line %" PRIu64 ": the fractions of %s vary in length, as if they lacked their "
                    "leading zeros; write them with %%09ld, or write whole nanoseconds",
                    line, column_name(column));
    if (reading != TIME_ROUNDED)
        return 0;
    return fail(err, -EBADMSG,
                "line %" PRIu64 ": %s '%.40s' has been rounded, as by a spreadsheet, and its last "
                "digits are lost; " ROUNDED_REMEDY,
                line, column_name(column), cell);
}

/* Most numbers can be read with only one of the marks. "1.234" needs the others to settle it. */
static int find_decimal_mark(struct study *study, char separator, struct error *err)
{
    size_t for_point = 0, for_comma = 0;
    const char *unclear = NULL;
    uint64_t line = 0;
    for (size_t row = 0; row < study->sample->count; row++) {
        for (int column = 0; column < TIME_COLUMNS; column++) {
            const char *cell = cell_text(study, row, column);
            struct numeral a, b;
            bool point = numeral_parse(cell, '.', &a) == CELL_NUMBER;
            bool comma = numeral_parse(cell, ',', &b) == CELL_NUMBER;
            for_point += point && !comma;
            for_comma += comma && !point;
            if (point && comma && a.whole != b.whole && !unclear) {
                unclear = cell;
                line = study->sample->rows[row].line;
            }
        }
    }
    study->notation->decimal_mark = for_comma > for_point ? ',' : '.';
    if (for_point || for_comma || !unclear || (separator != ';' && strchr(unclear, '.')))
        return 0;
    return fail(err, -EBADMSG,
                "line %" PRIu64 ": '%s' is ambiguous, as its mark may be decimal or group "
                "thousands; give --decimal point or --decimal comma",
                line, unclear);
}

/* The unit in which `whole` is a date between those two, in seconds since 1970; or 0. */
static int64_t unit_of_date(uint64_t whole, uint64_t from, uint64_t to)
{
    for (int64_t unit_ns = SECOND; unit_ns >= 1; unit_ns /= 1000, whole /= 1000)
        if (whole >= from && whole < to)
            return unit_ns;
    return 0;
}

struct column_look {
    uint64_t largest; /* of the whole parts */
    int decimals;
    int64_t own_unit_ns;
    const struct sampled_row *with_fraction;
};

static struct column_look look_at(const struct study *study, int column)
{
    struct column_look look = {0};
    for (size_t row = 0; row < study->sample->count; row++) {
        struct numeral numeral;
        if (numeral_parse(cell_text(study, row, column), study->notation->decimal_mark, &numeral) !=
            CELL_NUMBER)
            continue;
        look.largest = numeral.whole > look.largest ? numeral.whole : look.largest;
        look.decimals = (int)max_i64(look.decimals, numeral.decimals);
        look.own_unit_ns = numeral.unit_ns ? numeral.unit_ns : look.own_unit_ns;
        if (numeral.billionths && !look.with_fraction)
            look.with_fraction = &study->sample->rows[row];
    }
    return look;
}

/* With no unit given, whole numbers are nanoseconds, and others must be dates. */
static int find_unit(struct study *study, int column, int64_t given_ns, struct error *err)
{
    struct notation *notation = study->notation;
    struct column_look look = look_at(study, column);
    int64_t unit_ns = look.own_unit_ns ? look.own_unit_ns : given_ns;
    if (!unit_ns && look.with_fraction &&
        !(unit_ns = unit_of_date(look.largest, SECOND, TIME_MAX / SECOND)))
        return fail(err, -EBADMSG,
                    "line %" PRIu64 ": the unit of %s '%s' is ambiguous; give --unit s, ms, us or "
                    "ns, or name the column like %s_us",
                    look.with_fraction->line, column_name(column),
                    look.with_fraction->cells[column].text, column_name(column));
    /* The years 2014 to 2039. A clock that counts from the boot passes through these too. */
    int64_t as_date = unit_ns ? 0 : unit_of_date(look.largest, 1400000000, 2200000000);
    if (as_date > 1) {
        const char *name = as_date == SECOND ? "s" : as_date == MILLISECOND ? "ms" : "us";
        error_set(&notation->doubt,
                  "the unit of %s is ambiguous: it was read as ns, but would be a date in %s; give "
                  "--unit %s or --unit ns",
                  column_name(column), name, name);
    }
    int64_t step_ns = notation->units_ns[column] = unit_ns ? unit_ns : 1;
    if (look.largest >= (uint64_t)(TIME_MAX / step_ns) && look.largest < TIME_MAX)
        return fail(err, -ERANGE, "%s %" PRIu64 " is too large for its unit; check --unit",
                    column_name(column), look.largest);
    for (int i = 0; i < look.decimals && step_ns > 1; i++)
        step_ns /= 10;
    notation->errors_ns[column] = step_ns > 1 ? step_ns : 0;
    return 0;
}

static int read_column(struct study *study, int column, struct error *err)
{
    struct column_history history = {0};
    for (size_t row = 0; row < study->sample->count; row++) {
        const char *cell = cell_text(study, row, column);
        int64_t ns = 0;
        enum time_reading reading = notation_read(study->notation, column, cell, &history, &ns);
        int code = notation_check(reading, study->sample->rows[row].line, column, cell, err);
        if (code)
            return code;
        study->ns[column][row] = reading == TIME_READ ? ns : 0;
    }
    return 0;
}

/* How many dates the columns hold, if each is a multiple of `step_ns`; else 0. */
static size_t dates_on_grid(const struct study *study, unsigned columns, int64_t step_ns)
{
    size_t count = 0;
    for (int column = 0; column < TIME_COLUMNS; column++) {
        for (size_t row = 0; row < study->sample->count && (columns & COLUMN_BIT(column)); row++) {
            int64_t ns = study->ns[column][row];
            if (ns >= NINETEEN_DIGITS && ns % step_ns != 0)
                return 0;
            count += ns >= NINETEEN_DIGITS;
        }
    }
    return count;
}

static bool stamps_coincide(const struct study *study)
{
    size_t pairs = 0;
    for (size_t row = 0; row < study->sample->count; row++) {
        int64_t previous = 0;
        for (int column = 0; column < TIME_COLUMNS; column++) {
            int64_t ns = study->ns[column][row];
            if (ns && previous && ns != previous)
                return false;
            pairs += ns && previous;
            previous = ns ? ns : previous;
        }
    }
    return pairs > 0;
}

/* A spreadsheet rounds every column alike. Whole milliseconds are more likely a coarse clock's. */
static int check_rounding(struct study *study, struct error *err)
{
    bool is_rounded = dates_on_grid(study, STAMP_COLUMNS, SPREADSHEET_STEP_NS) >= 2 &&
                      (!dates_on_grid(study, STAMP_COLUMNS, MILLISECOND) || stamps_coincide(study));
    if (is_rounded)
        return fail(
            err, -EBADMSG,
            "every stamp is a multiple of 10 µs, so they have been rounded to the 15 digits "
            "that a spreadsheet keeps; " ROUNDED_REMEDY);
    for (int column = 0; column < TIME_COLUMNS; column++) {
        if (dates_on_grid(study, COLUMN_BIT(column), DOUBLE_STEP_NS) < 4 ||
            dates_on_grid(study, COLUMN_BIT(column), MICROSECOND))
            continue;
        study->notation->errors_ns[column] = DOUBLE_STEP_NS;
        error_set(
            &study->notation->doubt,
            "%s has been rounded to %d ns, by passing through a double; keep stamps in 64-bit "
            "integers",
            column_name(column), DOUBLE_STEP_NS);
    }
    return 0;
}

static double pace(const struct study *study, int column, int against, size_t from, size_t to)
{
    const int64_t *a = study->ns[column], *b = study->ns[against];
    return b[to] > b[from] ? (double)(a[to] - a[from]) / (double)(b[to] - b[from]) : 1;
}

/* Two clocks may be any distance apart, but run at one pace unless a unit is wrong. */
static int check_pace(const struct study *study, int column, int against, struct error *err)
{
    size_t rows[SAMPLE_ROWS], count = 0;
    for (size_t row = 0; row < study->sample->count; row++)
        if (study->ns[column][row] && study->ns[against][row])
            rows[count++] = row;
    if (count < 3 || llabs(study->ns[column][rows[0]] - study->ns[against][rows[0]]) < HOUR)
        return 0;
    double early = pace(study, column, against, rows[0], rows[count / 2]);
    double late = pace(study, column, against, rows[count / 2], rows[count - 1]);
    double limit = count >= 100 ? 1.5 : 500;
    bool is_steady = early <= late * 1.2 && late <= early * 1.2;
    if (!is_steady || (late < limit && late * limit > 1))
        return 0;
    return fail(err, -EBADMSG,
                "%s runs at %.3g times the pace of %s, so one is frozen, counts cycles or has "
                "another unit; give units as in --columns %s=NAME:us",
                column_name(column), late, column_name(against), column_name(column));
}

static int check_order(const struct study *study, int column, struct error *err)
{
    size_t falls = 0, rises = 0;
    const int64_t *ns = study->ns[column];
    for (size_t row = 1; row < study->sample->count; row++) {
        falls += ns[row] && ns[row] < ns[row - 1];
        rises += ns[row - 1] && ns[row] > ns[row - 1];
    }
    if (falls < 3 || falls * 2 < rises)
        return 0;
    return fail(err, -EBADMSG,
                "the rows are not in the order of %s, or it holds durations; give points in time, "
                "the earliest row first",
                column_name(column));
}

static int check_clocks(const struct study *study, struct error *err)
{
    static const int by_trust[] = {OWN_APP, OWN_SW, OWN_TX_APP, OWN_HW, OWN_TX_HW, OWN_SEND};
    int code = 0, trusted = -1;
    for (size_t i = 0; i < ARRAY_SIZE(by_trust) && !code; i++) {
        if (!has_column(study, by_trust[i]))
            continue;
        if (trusted < 0)
            trusted = by_trust[i];
        code = trusted == by_trust[i] ? check_order(study, trusted, err)
                                      : check_pace(study, by_trust[i], trusted, err);
    }
    return code;
}

int notation_find(struct notation *notation, const struct row_sample *sample,
                  const struct header *header, const struct column_choices *choices,
                  struct error *err)
{
    struct study study = {.notation = notation, .sample = sample, .columns = header->columns};
    *notation =
        (struct notation){.decimal_mark = choices->decimal_mark == DECIMAL_COMMA ? ',' : '.'};
    int code = choices->decimal_mark ? 0 : find_decimal_mark(&study, header->separator, err);
    for (int column = 0; column < TIME_COLUMNS && !code; column++) {
        if (has_column(&study, column))
            code = find_unit(&study, column, header->units_ns[column], err);
        if (has_column(&study, column) && !code)
            code = read_column(&study, column, err);
    }
    if (!code)
        code = check_rounding(&study, err);
    return code ? code : check_clocks(&study, err);
}

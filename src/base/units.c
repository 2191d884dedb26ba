#include "base/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Beyond this a quantity is a typing mistake, and sums of a few could overflow. */
#define QUANTITY_MAX (INT64_C(1) << 59)

/* whole + fraction / scale, kept apart so that no digit is lost to rounding. */
struct number {
    int64_t whole, fraction, scale;
    char unit[16];
};

struct unit {
    const char *name;
    int64_t factor;
};

static const char *skip_spaces(const char *at)
{
    for (;;) {
        if (*at == ' ' || *at == '\t')
            at++;
        else if (strncmp(at, "\xc2\xa0", 2) == 0) /* no-break space, pasted from a page */
            at += 2;
        else
            return at;
    }
}

static bool split_number(const char *text, struct number *number)
{
    const char *at = skip_spaces(text);
    bool any_digit = false;
    *number = (struct number){.scale = 1};
    for (; isdigit((unsigned char)*at); at++, any_digit = true)
        number->whole = min_i64(number->whole * 10 + (*at - '0'), QUANTITY_MAX + 1);
    if (*at == '.') {
        for (at++; isdigit((unsigned char)*at); at++, any_digit = true) {
            if (number->scale < SECOND) {
                number->fraction = number->fraction * 10 + (*at - '0');
                number->scale *= 10;
            }
        }
    }
    size_t length = 0;
    for (at = skip_spaces(at); *at && *at != ' ' && length + 1 < sizeof(number->unit); at++)
        number->unit[length++] = (char)tolower((unsigned char)*at);
    return any_digit && *skip_spaces(at) == '\0';
}

static double number_value(const struct number *number)
{
    return (double)number->whole + (double)number->fraction / (double)number->scale;
}

static int64_t unit_factor(const char *name, const struct unit *units)
{
    for (; units->name; units++)
        if (strcmp(name, units->name) == 0)
            return units->factor;
    return 0;
}

static int scale_number(const char *text, const struct number *number, int64_t factor, int64_t *out,
                        struct error *err)
{
    if (number->whole > QUANTITY_MAX / factor)
        return fail(err, -ERANGE, "'%s' is too large", text);
    int64_t rest = number->fraction * (factor % number->scale);
    if (rest % number->scale != 0)
        return fail(err, -EINVAL, "'%s' does not come to a whole number", text);
    *out =
        number->whole * factor + number->fraction * (factor / number->scale) + rest / number->scale;
    return 0;
}

int parse_duration(const char *text, int64_t bare_unit_ns, int64_t *ns, struct error *err)
{
    const struct unit units[] = {
        {"", bare_unit_ns},
        {"ns", 1},
        {"us", MICROSECOND},
        {"\xc2\xb5s", MICROSECOND}, /* the micro sign */
        {"usec", MICROSECOND},
        {"\xce\xbcs", MICROSECOND}, /* the Greek letter */
        {"ms", MILLISECOND},
        {"msec", MILLISECOND},
        {"s", SECOND},
        {"sec", SECOND},
        {"m", 60 * SECOND},
        {"min", 60 * SECOND},
        {"h", 3600 * SECOND},
        {"d", 86400 * SECOND},
        {NULL, 0},
    };
    struct number number;
    int64_t factor = split_number(text, &number) ? unit_factor(number.unit, units) : 0;
    if (!factor)
        return fail(err, -EINVAL, "'%s' is not a time; write it like 20us, 1.5ms or 10s", text);
    return scale_number(text, &number, factor, ns, err);
}

int parse_size(const char *text, int64_t *bytes, struct error *err)
{
    static const struct unit units[] = {
        {"", 1},        {"b", 1},         {"k", 1 << 10},     {"kib", 1 << 10},
        {"kb", 1000},   {"m", 1 << 20},   {"mib", 1 << 20},   {"mb", 1000000},
        {"g", 1 << 30}, {"gib", 1 << 30}, {"gb", 1000000000}, {NULL, 0},
    };
    struct number number;
    int64_t factor = split_number(text, &number) ? unit_factor(number.unit, units) : 0;
    if (!factor)
        return fail(err, -EINVAL, "'%s' is not a size; write it like 64, 4KiB or 1MiB", text);
    return scale_number(text, &number, factor, bytes, err);
}

static const struct unit count_units[] = {
    {"", 1}, {"k", 1000}, {"m", 1000000}, {"g", 1000000000}, {NULL, 0},
};

int parse_count(const char *text, int64_t *count, struct error *err)
{
    struct number number;
    int64_t factor = split_number(text, &number) ? unit_factor(number.unit, count_units) : 0;
    if (!factor)
        return fail(err, -EINVAL, "'%s' is not a count; write it like 500, 10k or 1M", text);
    return scale_number(text, &number, factor, count, err);
}

int parse_decimal(const char *text, const char *suffix, double *value, struct error *err)
{
    struct number number;
    if (!split_number(text, &number) || strcmp(number.unit, suffix) != 0)
        return fail(err, -EINVAL, "'%s' is not a number like 1.5%s", text, suffix);
    if (number.whole > QUANTITY_MAX)
        return fail(err, -ERANGE, "'%s' is too large", text);
    *value = number_value(&number);
    return 0;
}

int parse_rate(const char *text, double *per_second, struct error *err)
{
    struct number number;
    bool valid = split_number(text, &number);
    size_t length = strlen(number.unit);
    if (length >= 2 && strcmp(number.unit + length - 2, "/s") == 0)
        number.unit[length - 2] = '\0';
    int64_t factor = valid ? unit_factor(number.unit, count_units) : 0;
    if (!factor)
        return fail(err, -EINVAL, "'%s' is not a rate; write messages a second, like 500 or 10k",
                    text);
    *per_second = number_value(&number) * (double)factor;
    return 0;
}

int parse_percentile(const char *text, double *percent, struct error *err)
{
    double value = 0;
    if (tolower((unsigned char)text[0]) == 'p' && parse_decimal(text + 1, "", &value, err) == 0) {
        /* p999 and p9999 are the usual short forms of p99.9 and p99.99. */
        if (strspn(text + 1, "9") == strlen(text + 1))
            while (value > 100)
                value /= 10;
        if (value > 0 && value <= 100) {
            *percent = value;
            return 0;
        }
    }
    return fail(err, -EINVAL, "'%s' is not a percentile; write it like p99 or p99.9", text);
}

struct label format_duration(int64_t ns)
{
    struct label label;
    double size = ns < 0 ? -(double)ns : (double)ns;
    if (size < 1e3)
        snprintf(label.text, sizeof(label.text), "%" PRId64 " ns", ns);
    else if (size < 999950)
        snprintf(label.text, sizeof(label.text), "%.*f µs", size < 9995 ? 2 : 1, (double)ns / 1e3);
    else if (size < 999950000)
        snprintf(label.text, sizeof(label.text), "%.*f ms", size < 9995e3 ? 2 : 1,
                 (double)ns / 1e6);
    else
        snprintf(label.text, sizeof(label.text), "%.2f s", (double)ns / 1e9);
    return label;
}

struct label format_count(uint64_t count)
{
    struct label label;
    char digits[24];
    int length = snprintf(digits, sizeof(digits), "%" PRIu64, count);
    size_t out = 0;
    for (int i = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0)
            label.text[out++] = ',';
        label.text[out++] = digits[i];
    }
    label.text[out] = '\0';
    return label;
}

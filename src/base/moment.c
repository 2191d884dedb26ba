#include "base/moment.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)
#define FIRST_YEAR 1970
#define LAST_YEAR 2100
#define DIGITS "0123456789"

struct date {
    int year, month, day; /* January is 1 */
};

/* These take what they are named for from `*at`, and say whether it was there. */

static bool take_one_of(const char **at, const char *characters)
{
    bool found = **at && strchr(characters, **at);
    *at += found;
    return found;
}

static bool take_number(const char **at, size_t digits, int most, int *value)
{
    if (strspn(*at, DIGITS) < digits)
        return false;
    for (*value = 0; digits > 0; digits--)
        *value = *value * 10 + (*(*at)++ - '0');
    return *value <= most;
}

static bool take_month_name(const char **at, int *month)
{
    static const char names[] = "JanFebMarAprMayJunJulAugSepOctNovDec";
    for (size_t i = 0; i < 12; i++) {
        if (strncmp(*at, names + 3 * i, 3) == 0) {
            *at += 3;
            *month = (int)i + 1;
            return true;
        }
    }
    return false;
}

static bool take_iso_date(const char **at, struct date *date)
{
    return take_number(at, 4, LAST_YEAR, &date->year) && take_one_of(at, "-/") &&
           take_number(at, 2, 12, &date->month) && take_one_of(at, "-/") &&
           take_number(at, 2, 31, &date->day) && take_one_of(at, "Tt ");
}

/* As web servers log it. */
static bool take_access_log_date(const char **at, struct date *date)
{
    return take_number(at, 2, 31, &date->day) && take_one_of(at, "/") &&
           take_month_name(at, &date->month) && take_one_of(at, "/") &&
           take_number(at, 4, LAST_YEAR, &date->year) && take_one_of(at, ": ");
}

/* What may follow whole seconds. */
static void take_fraction(const char **at, struct moment *moment)
{
    moment->precision_ns = SECOND;
    if (!take_one_of(at, ".,"))
        return;
    for (int digit; take_number(at, 1, 9, &digit);) {
        moment->ns += digit * (moment->precision_ns / 10);
        moment->precision_ns = max_i64(moment->precision_ns / 10, 1);
    }
}

static bool take_zone(const char **at, struct moment *moment)
{
    *at += strspn(*at, " ");
    moment->has_zone = **at != '\0';
    if (strcmp(*at, "UTC") == 0)
        *at += 3;
    if (!**at || take_one_of(at, "Zz"))
        return true;
    int sign = **at == '-' ? -1 : 1, hours, minutes = 0;
    if (!take_one_of(at, "+-") || !take_number(at, 2, 23, &hours))
        return false;
    if ((take_one_of(at, ":") || **at) && !take_number(at, 2, 59, &minutes))
        return false;
    moment->zone_ns = sign * (hours * HOUR + minutes * MINUTE);
    return true;
}

static bool take_time_of_day(const char **at, struct moment *moment)
{
    int hours, minutes, seconds;
    if (!take_number(at, strspn(*at, DIGITS) == 1 ? 1 : 2, 23, &hours) || !take_one_of(at, ":") ||
        !take_number(at, 2, 59, &minutes))
        return false;
    *moment = (struct moment){MOMENT_TIME_OF_DAY, hours * HOUR + minutes * MINUTE,
                              .precision_ns = MINUTE};
    if (take_one_of(at, ":")) {
        if (!take_number(at, 2, 60, &seconds))
            return false;
        moment->ns += seconds * SECOND;
        take_fraction(at, moment);
    }
    return take_zone(at, moment) && !**at;
}

/* Years counted from March put the leap day last. */
static int64_t days_since_1970(struct date date)
{
    int64_t year = date.year - (date.month < 3), month = (date.month + 9) % 12;
    return year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + date.day -
           719469;
}

static bool date_exists(struct date date)
{
    struct date next_month = {date.year + date.month / 12, date.month % 12 + 1, 1};
    return date.year >= FIRST_YEAR && date.month >= 1 && date.day >= 1 &&
           days_since_1970(date) < days_since_1970(next_month);
}

static int64_t on_day(const struct moment *time_of_day, int64_t days)
{
    if (time_of_day->has_zone)
        return days * DAY + time_of_day->ns - time_of_day->zone_ns;
    struct tm local = {
        .tm_year = FIRST_YEAR - 1900,
        .tm_mday = (int)days + 1,
        .tm_hour = (int)(time_of_day->ns / HOUR),
        .tm_min = (int)(time_of_day->ns % HOUR / MINUTE),
        .tm_isdst = -1,
    };
    return (int64_t)mktime(&local) * SECOND + time_of_day->ns % MINUTE;
}

static bool parse_dated(const char *at, bool (*take_date)(const char **, struct date *),
                        struct moment *moment)
{
    struct date date;
    if (!take_date(&at, &date) || !date_exists(date) || !take_time_of_day(&at, moment))
        return false;
    moment->ns = on_day(moment, days_since_1970(date));
    moment->kind = MOMENT_WALL;
    return true;
}

static bool parse_epoch(const char *at, struct moment *moment)
{
    size_t digits = take_one_of(&at, "@") ? strspn(at, DIGITS) : 0;
    if (digits == 0 || digits > 10)
        return false;
    int64_t seconds = 0;
    for (; digits > 0; digits--)
        seconds = seconds * 10 + (*at++ - '0');
    if (seconds >= days_since_1970((struct date){LAST_YEAR + 1, 1, 1}) * (DAY / SECOND))
        return false;
    *moment = (struct moment){.kind = MOMENT_WALL, .ns = seconds * SECOND};
    take_fraction(&at, moment);
    return !*at;
}

static bool parse_elapsed(const char *text, struct moment *moment)
{
    struct error ignored;
    *moment = (struct moment){.kind = MOMENT_ELAPSED};
    const char *unit = text + strspn(text, DIGITS ". "), *point = strchr(text, '.');
    char one_unit[16] = "1";
    strncat(one_unit, unit, sizeof(one_unit) - 2);
    if (parse_duration(text, SECOND, &moment->ns, &ignored) != 0 ||
        parse_duration(one_unit, SECOND, &moment->precision_ns, &ignored) != 0)
        return false;
    for (size_t decimals = point ? strspn(point + 1, DIGITS) : 0; decimals > 0; decimals--)
        moment->precision_ns = max_i64(moment->precision_ns / 10, 1);
    return true;
}

int moment_parse(const char *text, struct moment *moment, struct error *err)
{
    const char *at = text;
    if (take_time_of_day(&at, moment) || parse_dated(text, take_iso_date, moment) ||
        parse_dated(text, take_access_log_date, moment) || parse_epoch(text, moment) ||
        parse_elapsed(text, moment))
        return 0;
    return fail(err, -EINVAL,
                "'%s' is not a time; write it like 1.5s (into the run), 14:05:09.123, "
                "2026-03-01T14:05:09.123Z or @1772373909.123",
                text);
}

int64_t moment_wall_time(const struct moment *moment, int64_t near_ns)
{
    if (moment->kind != MOMENT_TIME_OF_DAY)
        return moment->ns;
    int64_t days = max_i64(near_ns / DAY - 1, 0);
    while (on_day(moment, days) < near_ns - DAY / 2 && days < near_ns / DAY + 2)
        days++;
    return on_day(moment, days);
}

static bool is_leap_year(int64_t year)
{
    return year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
}

/* gmtime takes a lock and differs between systems; this runs once for each exported message. */
struct label format_wall_time(int64_t realtime_ns)
{
    static const int month_days[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    realtime_ns = max_i64(realtime_ns, 0);
    int64_t seconds = realtime_ns / SECOND, day = seconds / 86400;
    int year = 1970, month = 0;
    for (; day >= 365 + is_leap_year(year); year++)
        day -= 365 + is_leap_year(year);
    for (; day >= month_days[month] + (month == 1 && is_leap_year(year)); month++)
        day -= month_days[month] + (month == 1 && is_leap_year(year));
    struct label label;
    snprintf(label.text, sizeof(label.text), "%04d-%02d-%02dT%02d:%02d:%02d.%09dZ", (int16_t)year,
             (int8_t)(month + 1), (int8_t)(day + 1), (int)(seconds / 3600 % 24),
             (int)(seconds / 60 % 60), (int)(seconds % 60), (int)(realtime_ns % SECOND));
    return label;
}

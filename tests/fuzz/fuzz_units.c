/* Input: lines, each a letter that picks a parser and then its text. Settings are put to use. */
#include <math.h>

#include "analysis/change_limit.h"
#include "base/os.h"
#include "cli/endpoints.h"
#include "cli/filters.h"

#include "observer.h"

static void read_quantities(const char *text, struct error *err)
{
    int64_t whole, again;
    double number;
    if (parse_duration(text, SECOND, &whole, err) == 0) {
        REQUIRE(whole >= 0);
        /* What is printed can be typed back. */
        if (whole < 60 * SECOND)
            REQUIRE(parse_duration(format_duration(whole).text, 0, &again, err) == 0 &&
                    llabs(again - whole) <= whole / 100);
    }
    REQUIRE(parse_size(text, &whole, err) != 0 || whole >= 0);
    REQUIRE(parse_count(text, &whole, err) != 0 || whole >= 0);
    REQUIRE(parse_decimal(text, "%", &number, err) != 0 || (isfinite(number) && number >= 0));
    REQUIRE(parse_rate(text, &number, err) != 0 || (isfinite(number) && number >= 0));
    REQUIRE(parse_percentile(text, &number, err) != 0 || (number >= 0 && number <= 100));
}

/* Returns whether it changed the settings. */
static bool read_line(const char *line, struct observer_settings *settings)
{
    static int (*const filters[])(const char *, void *, struct error *) = {
        option_from, option_to, option_at, option_flow, option_of_pid, option_cause, option_kind};
    static const char filter_letters[] = "ftawpck";
    struct observer_settings changed = *settings;
    struct error err = {""};
    const char *text = line + 1, *filter = strchr(filter_letters, line[0]);
    int code = -EINVAL;
    if (filter)
        code = filters[filter - filter_letters](text, &changed.criteria, &err);
    else if (line[0] == 'r')
        code = rule_parse(text, &changed.rule, &err);
    else if (line[0] == 'l')
        code = limits_parse(text, &changed.limits, &err);
    else if (line[0] == 'd')
        (void)change_limits_parse(text, &CHANGE_LIMITS_NONE, &err);
    else if (line[0] == 'e')
        (void)option_endpoint(text, &(struct endpoint){0}, &err);
    else if (line[0] == 'u')
        (void)cpu_list_parse(text, &(struct cpu_list){0}, &err);
    else
        read_quantities(text, &err);
    if (code == 0)
        *settings = changed;
    return code == 0;
}

static void run_with(const struct observer_settings *settings)
{
    struct observer *observer = observer_new(settings);
    const struct sink *sink = &observer_context(observer)->sink;
    sink_clock(sink, (struct clock_sample){SECOND, 1772373909 * SECOND, 0});
    for (int64_t i = 0; i < 4; i++) {
        struct message message;
        message_reset(&message);
        message.origin.kind = KIND_ROUNDTRIP;
        message.start_ns = (i + 1) * SECOND / 2;
        message_add_stage(&message, (struct stage){STAGE_RX_IP, STAGE_RX_COPY, SIDE_LOCAL, 0,
                                                   i == 3 ? DURATION_MAX : MILLISECOND});
        sink_message(sink, &message);
    }
    observer_finish(observer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct observer_settings settings = {0};
    bool changed = false;
    for (struct cursor input = cursor_over(data, size); cursor_left(&input);) {
        char *line = take_line(&input);
        changed |= line[0] && read_line(line, &settings);
        free(line);
    }
    if (changed)
        run_with(&settings);
    return 0;
}

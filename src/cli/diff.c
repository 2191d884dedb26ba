#include <stdlib.h>

#include "analysis/change_limit.h"
#include "base/os.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/filters.h"
#include "cli/pipeline.h"
#include "cli/recordings.h"
#include "outputs/difference.h"

struct settings {
    struct rule rule; /* with no text: A's */
    struct change_limits limits;
    struct filter filter; /* each reading takes a copy */
    double tolerance;
    bool json;
};

/* One reading of a recording. The first makes its summary, and the second its batches. */
struct replay {
    struct diffed_run *run;
    struct rule *rule;
    struct judge *judge;
    struct filter filter;
    bool is_second;
};

static void on_judged(void *context, const struct judged *judged)
{
    struct replay *replay = context;
    if (!filter_message(&replay->filter, judged))
        return;
    if (replay->is_second)
        batches_add(&replay->run->batches, judged);
    else
        summary_add_message(&replay->run->summary, judged);
}

static void on_shift(void *context, const struct shift *shift)
{
    struct replay *replay = context;
    if (!replay->is_second)
        summary_add_shift(&replay->run->summary, shift);
}

static void start_judging(struct replay *replay)
{
    struct summary *summary = &replay->run->summary;
    const char *recorded = summary_fact(summary, FACT_SPIKE_RULE);
    if (!replay->rule->text[0] &&
        (!recorded || rule_parse(recorded, replay->rule, &(struct error){""}) != 0))
        *replay->rule = RULE_DEFAULT;
    summary->rule = *replay->rule;
    replay->judge = judge_new(replay->rule, replay->is_second ? NULL : &summary->table,
                              (struct judge_listener){on_judged, on_shift, replay});
    summary->failed |= !replay->judge;
}

static void on_record(void *context, const struct record *record)
{
    struct replay *replay = context;
    filter_record(&replay->filter, record);
    if (record->type != RECORD_MESSAGE) {
        if (!replay->is_second)
            summary_add_record(&replay->run->summary, record);
        return;
    }
    if (!replay->judge && !replay->run->summary.failed)
        start_judging(replay);
    if (replay->judge)
        judge_message(replay->judge, record->message);
}

static int replay_once(struct replay replay, struct reading reading, struct error *err)
{
    reading.sink = (struct sink){on_record, &replay};
    rewind(reading.file);
    int code = recording_read(&reading, err);
    if (replay.judge) {
        judge_finish(replay.judge);
        replay.run->summary.failed |= judge_failed(replay.judge);
    }
    judge_free(replay.judge);
    if (!replay.is_second)
        filter_finish(&replay.filter, &replay.run->summary, &reading.sink);
    return !code && replay.run->summary.failed ? fail_memory(err) : code;
}

static int study(struct diffed_run *run, const char *path, struct names *names,
                 struct settings *settings, struct error *err)
{
    struct reading reading = {.names = names};
    int code = recordings_open(path, &reading, err);
    if (!code)
        code = recordings_make_rewindable(&reading, err);
    run->title = reading.title;
    struct replay replay = {.run = run, .rule = &settings->rule, .filter = settings->filter};
    if (!code)
        code = replay_once(replay, reading, err);
    if (!code)
        summary_finish(&run->summary);
    if (!code && (run->summary.failed ||
                  !batches_init(&run->batches, &run->summary, &settings->limits.percentiles)))
        code = fail_memory(err);
    replay.is_second = true;
    if (!code)
        code = replay_once(replay, reading, err);
    recordings_close(&reading);
    return code;
}

static void print(const struct terminal *terminal, bool json, const void *difference)
{
    if (json)
        difference_json(terminal->out, difference);
    else
        difference_report(terminal, difference);
}

static void warn(const struct error *warning)
{
    struct error line;
    error_set(&line, "warning: %s", warning->text);
    failure(&line);
}

/* A limit that cannot be checked must not pass for one that was kept. */
static int check_limit(const struct change_limit *limit, const struct difference *difference)
{
    struct limit_check check = change_limit_check(limit, difference);
    struct error err, why;
    if (!check.crossed && change_limits_are_blind(difference, &why)) {
        error_set(&err, "cannot check %s: %s", limit->text, why.text);
        return failure(&err);
    }
    if (!check.applies) {
        error_set(&err,
                  "cannot check %s: the runs share no stage '%s'; 'whylate report' lists them",
                  limit->text, limit->name);
        return failure(&err);
    }
    if (!check.is_settled) {
        error_set(&err, "cannot check %s: too few messages; record longer runs", limit->text);
        return failure(&err);
    }
    if (!check.crossed)
        return EXIT_DONE;
    const char *service = difference->service_count > 1 ? check.service->a->summary->name : NULL;
    error_set(&err, "limit crossed: %s: %s%s%s", limit->text, service ? service : "",
              service ? ": " : "", figure_sentence(check.crossed).text);
    failure(&err);
    return EXIT_LIMIT;
}

static int compare(const struct arguments *arguments, struct settings *settings,
                   struct difference *difference, struct names *names)
{
    struct error err;
    difference->tolerance = settings->tolerance / 100;
    if (study(&difference->a, arguments->operands[0], names, settings, &err) != 0 ||
        study(&difference->b, arguments->operands[1], names, settings, &err) != 0 ||
        difference_make(difference, &err) != 0)
        return failure(&err);
    /* The report has them too, and one screen need not show them twice. */
    bool is_shared = !settings->json && os_is_terminal(stdout) && os_is_terminal(stderr);
    for (size_t i = 0; i < difference->warning_count && !is_shared; i++)
        warn(&difference->warnings[i]);
    if (console_print_once(print, settings->json, difference, &err) != 0)
        return failure(&err);
    int result = EXIT_DONE;
    for (size_t i = 0; i < settings->limits.count; i++)
        result = (int)max_i64(result, check_limit(&settings->limits.each[i], difference));
    return result;
}

static int option_change_limits(const char *text, void *limits, struct error *err)
{
    return change_limits_parse(text, limits, err);
}

static int option_percent(const char *text, void *percent, struct error *err)
{
    return parse_decimal(text, strchr(text, '%') ? "%" : "", percent, err);
}

static int run(struct arguments *arguments)
{
    struct settings settings = {.limits = CHANGE_LIMITS_NONE, .tolerance = 2};
    const struct option options[] = {
        OPTION_SPIKE(settings, "the rule that A was recorded with"),
        {0, "tolerance", "PERCENT", "a smaller change is not called one (default: 2%)",
         OPTION_CUSTOM, &settings.tolerance, .parse = option_percent},
        OPTIONS_OPERATIONS(settings.filter),
        {0, "json", NULL, "print only JSON", OPTION_FLAG, .target = &settings.json},
        {0, "fail-if", "LIMIT",
         "exit with 3 if B is surely worse than A by that much, as in 'p99>10%', 'app.p50>2us', "
         "'spikes>50%', 'slower' or 'changed'; may be repeated",
         OPTION_CUSTOM, &settings.limits, .parse = option_change_limits},
    };
    int result = options_parse(arguments, options, ARRAY_SIZE(options));
    if (result != KEEP_GOING)
        return result;
    if (arguments->operand_count != 2)
        return usage_error(arguments, "name two recordings: before, then after");
    if (same_name(arguments->operands[0], "-") && same_name(arguments->operands[1], "-"))
        return usage_error(arguments, "only one of the recordings can be standard input");

    struct difference *difference = calloc(1, sizeof(*difference));
    struct names *names = names_new();
    if (difference && names) {
        result = compare(arguments, &settings, difference, names);
        difference_free(difference);
    } else {
        struct error err;
        (void)fail_memory(&err);
        result = failure(&err);
    }
    free(difference);
    names_free(names);
    return result;
}

const struct command diff_command = {
    .name = "diff",
    .synopsis = "A B [OPTIONS]",
    .summary =
        "Show which percentiles, operations, stages and causes changed between two recordings",
    .examples = "  whylate diff before.wlat after.wlat\n"
                "  whylate diff main.wlat branch.wlat --fail-if 'p99>10%'\n",
    .run = run,
};

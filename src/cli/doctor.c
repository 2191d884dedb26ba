#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/os.h"
#include "cli/commands.h"
#include "outputs/checkup.h"
#include "sources/doctor/doctor.h"

static int print(const struct checkup *checkup, bool json, struct error *err)
{
    struct buffer text = {0};
    struct terminal terminal = {.out = &text, .colour = os_wants_colour(stdout)};
    int rows;
    os_terminal_size(stdout, &terminal.columns, &rows);
    if (json)
        checkup_json(&text, checkup);
    else
        checkup_print(&terminal, checkup);
    int code = text.failed ? -ENOMEM : os_write_all(STDOUT_FILENO, text.data, text.size);
    buffer_free(&text);
    if (code == 0 || code == -EPIPE)
        return 0;
    return fail(err, code, "cannot write the findings: %s; send them elsewhere", strerror(-code));
}

static int run(struct arguments *arguments)
{
    bool json = false;
    const struct option options[] = {
        {0, "json", NULL, "print the findings as JSON", OPTION_FLAG, .target = &json},
    };
    int result = options_parse(arguments, options, ARRAY_SIZE(options));
    if (result != KEEP_GOING)
        return result;
    if (arguments->operand_count)
        return usage_error(arguments, "unexpected '%s'; doctor examines only this machine",
                           arguments->operands[0]);
    struct error err;
    struct checkup *checkup = calloc(1, sizeof(*checkup));
    if (checkup)
        doctor_examine(&this_machine, checkup);
    int code = checkup ? print(checkup, json, &err) : fail_memory(&err);
    free(checkup);
    return code ? failure(&err) : EXIT_DONE;
}

const struct command doctor_command = {
    .name = "doctor",
    .synopsis = "[OPTIONS]",
    .summary = "Say what this machine can measure and which settings cause jitter; change nothing",
    .examples = "  whylate doctor\n"
                "  sudo whylate doctor          # also tries the tracing hooks\n"
                "  whylate doctor --json\n",
    .run = run,
};

#include "cli/sched.h"

#include <string.h>

#include "cli/commands.h"

static const struct command *const commands[] = {&sched_audit_command, &sched_run_command,
                                                 &sched_compare_command};

static int run(struct arguments *arguments)
{
    if (arguments->count == 0)
        return usage_error(arguments, "name what to do: audit, run or compare");
    const char *word = arguments->words[0];
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0)
        return options_parse(arguments, NULL, 0);
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
        if (strcmp(word, commands[i]->name + strlen("sched ")) != 0)
            continue;
        arguments->command = commands[i];
        arguments->count--;
        arguments->words++;
        return commands[i]->run(arguments);
    }
    return usage_error(arguments, "unknown command 'sched %s'; there are audit, run and compare",
                       word);
}

const struct command sched_command = {
    .name = "sched",
    .synopsis = "audit|run|compare [OPTIONS]",
    .summary = "Show which threads pay for others' interrupts, and schedule them more fairly",
    .examples =
        "  sudo whylate sched audit --pid 812 -d 10s        who is overcharged\n"
        "  sudo whylate sched run --policy acca --pid 812   schedule it by another policy\n"
        "  sudo whylate sched compare                       try every policy on a test load\n"
        "  whylate sched audit --help                       each has options of its own\n",
    .run = run,
};

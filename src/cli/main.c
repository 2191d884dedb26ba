#include <string.h>

#include "base/os.h"
#include "cli/commands.h"

static const struct command *const commands[] = {
    &ping_command,   &serve_command, &trace_command,  &monitor_command, &listen_command,
    &import_command, &phase_command, &jitter_command, &sched_command,   &report_command,
    &export_command, &diff_command,  &clock_command,  &doctor_command,  &selftest_command,
};

static void print_usage(FILE *stream)
{
    fputs("whylate tells you why a message was late.\n\nUsage: whylate COMMAND [OPTIONS]\n\n",
          stream);
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        fprintf(stream, "  %-9s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\nStart with 'whylate ping'. 'whylate COMMAND --help' lists a command's options.\n"
          "Exit codes: 0 done, 1 failed, 2 wrong usage, 3 a --fail-if limit was crossed.\n",
          stream);
}

static int run_command(const char *name, int count, char **words)
{
    const struct command *nearest = NULL;
    size_t best = 3;
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
        size_t distance = edit_distance(name, strlen(name), commands[i]->name);
        if (distance < best) {
            best = distance;
            nearest = commands[i];
        }
    }
    if (!nearest)
        return usage_error(NULL, "unknown command '%s'", name);
    if (best > 0)
        return usage_error(NULL, "unknown command '%s'; did you mean '%s'?", name, nearest->name);
    return nearest->run(&(struct arguments){.command = nearest, .count = count, .words = words});
}

int main(int count, char **words)
{
    os_prepare_process();
    if (count < 2) {
        print_usage(stderr);
        return EXIT_USAGE;
    }
    const char *name = words[1];
    if (strcmp(name, "--version") == 0 || strcmp(name, "-V") == 0) {
        puts("whylate " WHYLATE_VERSION);
        return EXIT_DONE;
    }
    if (strcmp(name, "help") == 0 && count > 2)
        return run_command(words[2], 1, (char *[]){(char[]){"--help"}, NULL});
    if (strcmp(name, "help") == 0 || strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0) {
        print_usage(stdout);
        return EXIT_DONE;
    }
    return run_command(name, count - 2, words + 2);
}

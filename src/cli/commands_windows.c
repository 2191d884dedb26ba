/* Stands in for the commands that need Linux. */
#include "cli/commands.h"

static int refuse(struct arguments *arguments)
{
    struct error err;
    error_set(&err,
              "'%s' needs Linux; run it there. On Windows, ping, serve, report, export and diff "
              "work, and open recordings from either system",
              arguments->command->name);
    return failure(&err);
}

#define NEEDS_LINUX(word) \
    const struct command word##_command = {.name = #word, .summary = "(needs Linux)", .run = refuse}

NEEDS_LINUX(trace);
NEEDS_LINUX(monitor);
NEEDS_LINUX(listen);
NEEDS_LINUX(import);
NEEDS_LINUX(phase);
NEEDS_LINUX(jitter);
NEEDS_LINUX(sched);
NEEDS_LINUX(clock);
NEEDS_LINUX(doctor);
NEEDS_LINUX(selftest);

/* Choosing processes on the command line, as trace does. */
#ifndef WHYLATE_CLI_PROCESSES_H
#define WHYLATE_CLI_PROCESSES_H

#include "cli/options.h"
#include "sources/trace/trace.h"

/* For OPTION_CUSTOM, with a struct trace_settings. */
int option_pids(const char *text, void *target, struct error *err);
/* Operands before "--" are more pids, as `--pid $(pidof nginx)` gives. */
int take_pids_and_command(const struct arguments *arguments, struct trace_settings *settings);

#endif

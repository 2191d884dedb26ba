/* Choosing processes and sockets on the command line, as trace does. */
#ifndef WHYLATE_CLI_PROCESSES_H
#define WHYLATE_CLI_PROCESSES_H

#include "cli/options.h"
#include "sources/trace/trace.h"

/* For OPTION_CUSTOM, with a struct trace_settings. */
int option_pids(const char *text, void *target, struct error *err);
int option_mark(const char *text, void *target, struct error *err);
/* Operands before "--" are more pids, as `--pid $(pidof nginx)` gives. */
int take_pids_and_command(const struct arguments *arguments, struct trace_settings *settings);
/* After options_parse() with these. `port` is an int64_t. Returns KEEP_GOING or an exit code. */
int take_trace_filters(const struct arguments *arguments, struct trace_settings *settings,
                       int64_t port);

/* clang-format off */
#define OPTIONS_TRACE_FILTERS(settings, port) \
    {0, "pid", "PID", "this process, with its threads and children; may be a list", \
     OPTION_CUSTOM, &(settings), .parse = option_pids}, \
    {'p', "port", "PORT", "sockets with this local or remote port", \
     OPTION_INTEGER, &(port), 1, UINT16_MAX, NULL}, \
    {0, "cgroup", "PATH", "the processes in this cgroup and below it", \
     OPTION_TEXT, .target = &(settings).cgroup}, \
    {0, "container", "ID", "the processes of this container; the start of its id will do", \
     OPTION_TEXT, .target = &(settings).container}, \
    {0, "pod", "UID", "the processes of this Kubernetes pod", \
     OPTION_TEXT, .target = &(settings).pod}, \
    {0, "netns", "NAME", "sockets in this network namespace: a name, or a path", \
     OPTION_TEXT, .target = &(settings).netns}, \
    {0, "mark", "N", "messages with a packet that carries this skb mark", \
     OPTION_CUSTOM, &(settings), .parse = option_mark}
/* clang-format on */

#endif

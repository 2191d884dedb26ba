/* Choosing processes and sockets on the command line, as trace does. */
#pragma once

#include "cli/endpoints.h"
#include "cli/options.h"
#include "sources/trace/trace.h"

/* For OPTION_CUSTOM, with a struct trace_settings. */
int option_pids(const char *text, void *target, struct error *err);
int option_mark(const char *text, void *target, struct error *err);
/* For OPTION_CUSTOM, with no target. */
int option_user(const char *text, void *target, struct error *err);
/* After options_parse() with OPTION_USER. Returns KEEP_GOING or an exit code. */
int check_user(const struct arguments *arguments);
/* Operands before "--" are more pids, as `--pid $(pidof nginx)` gives. */
int take_pids_and_command(const struct arguments *arguments, struct trace_settings *settings);
/* After options_parse() with both of these. Returns KEEP_GOING or an exit code. */
int take_trace_filters(const struct arguments *arguments, struct trace_settings *settings,
                       int64_t port, int link_mode, bool no_payloads);

/* clang-format off */
#define OPTION_USER \
    {0, "user", "USER", "run the command after '--' as this user, or USER:GROUP, with no " \
     "privilege", OPTION_CUSTOM, .parse = option_user}
#define OPTION_PIDS(settings) \
    {0, "pid", "PID", "this process, with its threads and children; may be a list", \
     OPTION_CUSTOM, &(settings), .parse = option_pids}
#define OPTION_CGROUP(settings) \
    {0, "cgroup", "PATH", "the processes in this cgroup and below it", \
     OPTION_TEXT, .target = &(settings).cgroup}
#define OPTION_TIME_LIMIT(settings) \
    {'d', "duration", "TIME", "stop after this long (default: at Ctrl-C, or when the process " \
     "ends)", OPTION_DURATION, &(settings).duration_ns, 1, INT64_MAX, NULL}
#define OPTIONS_TRACE_FILTERS(settings, port) \
    OPTION_PIDS(settings), \
    {'p', "port", "PORT", "sockets with this local or remote port", \
     OPTION_INTEGER, &(port), 1, UINT16_MAX, NULL}, \
    OPTION_CGROUP(settings), \
    {0, "container", "ID", "the processes of this container; the start of its id will do", \
     OPTION_TEXT, .target = &(settings).container}, \
    {0, "pod", "UID", "the processes of this Kubernetes pod", \
     OPTION_TEXT, .target = &(settings).pod}, \
    {0, "netns", "NAME", "sockets in this network namespace: a name, or a path", \
     OPTION_TEXT, .target = &(settings).netns}, \
    {0, "mark", "N", "messages with a packet that carries this skb mark", \
     OPTION_CUSTOM, &(settings), .parse = option_mark}, \
    OPTION_USER
#define OPTIONS_TRACE_LINKS(settings, link_mode, no_payloads) \
    {0, "link", "auto|turns|none", "pair requests with replies by their protocol or else by " \
     "turns, always by turns, or never (default: auto)", OPTION_CHOICE, .target = &(link_mode)}, \
    {0, "no-payloads", NULL, "read no bytes at all; otherwise they are parsed in memory for " \
     "operations' names, and dropped", \
     OPTION_FLAG, .target = &(no_payloads)}, \
    {0, "tls", NULL, "read the plaintext of OpenSSL, Node and Go through uprobes, which can add " \
     "tens of microseconds to each request", OPTION_FLAG, .target = &(settings).reads_tls}, \
    {0, "in", "ADDR:PORT", "with --out: time each send there from the last input that its " \
     "thread read here", OPTION_CUSTOM, &(settings).input, .parse = option_endpoint}, \
    {0, "out", "ADDR:PORT", "where the reactions go; for both, :PORT means any address", \
     OPTION_CUSTOM, &(settings).output, .parse = option_endpoint}
/* clang-format on */

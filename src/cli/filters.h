/* The options that pick messages. */
#pragma once

#include "analysis/filter.h"
#include "cli/options.h"

/* Each adds to a struct criteria. */
int option_from(const char *text, void *criteria, struct error *err);
int option_to(const char *text, void *criteria, struct error *err);
int option_at(const char *text, void *criteria, struct error *err);
int option_flow(const char *text, void *target, struct error *err);
int option_of_pid(const char *text, void *target, struct error *err);
int option_cause(const char *text, void *target, struct error *err);
int option_service(const char *text, void *target, struct error *err);
int option_kind(const char *text, void *target, struct error *err);
int option_operation(const char *text, void *target, struct error *err);
int option_ignore(const char *text, void *target, struct error *err);
int option_trace_id(const char *text, void *target, struct error *err);

/* clang-format off */
#define FILTER_OPTION(filter, name, value_name, help, parser) \
    {0, name, value_name, help, OPTION_CUSTOM, &(filter).criteria, .parse = (parser)}
#define OPTIONS_OPERATIONS(filter) \
    FILTER_OPTION(filter, "operation", "NAME", "only that operation, as in KEYS, 'GET /users/*' " \
                  "or 'SELECT...'; may be repeated", option_operation), \
    FILTER_OPTION(filter, "ignore", "NAME", "all but that operation; may be repeated", \
                  option_ignore)
#define OPTIONS_FILTER(filter) \
    FILTER_OPTION(filter, "from", "TIME", "only messages from then on: 1.5s into the run, or " \
                  "by the wall clock, as in 14:05:09.123 or 2026-03-01T14:05:09Z", option_from), \
    FILTER_OPTION(filter, "to", "TIME", "only messages that began before then", option_to), \
    FILTER_OPTION(filter, "at", "TIME", "only messages under way then, to its last digit", \
                  option_at), \
    FILTER_OPTION(filter, "flow", "END[,END]", "only flows with that end, or both: ADDR:PORT, " \
                  "ADDR or PORT", option_flow), \
    FILTER_OPTION(filter, "pid", "PID", "only that process's messages", option_of_pid), \
    FILTER_OPTION(filter, "cause", "CAUSE", "only spikes with that cause", option_cause), \
    FILTER_OPTION(filter, "service", "NAME", "only that service or span", option_service), \
    FILTER_OPTION(filter, "kind", "KIND", "only that kind, such as served or called", option_kind), \
    OPTIONS_OPERATIONS(filter), \
    FILTER_OPTION(filter, "trace-id", "ID", "only the requests with that trace id, or that of " \
                  "a whole traceparent", option_trace_id)
/* clang-format on */

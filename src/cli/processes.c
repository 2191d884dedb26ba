#include "cli/processes.h"

#include <stdlib.h>
#include <string.h>

#include "proc/command_user.h"

int option_pids(const char *text, void *target, struct error *err)
{
    struct trace_settings *settings = target;
    const char *at = text;
    do {
        char *end;
        unsigned long pid = *at >= '0' && *at <= '9' ? strtoul(at, &end, 10) : 0;
        if (pid == 0 || pid > INT32_MAX || (*end && !strchr(", \n", *end)))
            return fail(err, -EINVAL, "'%s' is not a pid; write it like 812 or 812,813", text);
        if (settings->pid_count == TRACE_PIDS_MAX)
            return fail(err, -E2BIG,
                        "give at most %d pids; their parent or cgroup selects them all",
                        TRACE_PIDS_MAX);
        settings->pids[settings->pid_count++] = (uint32_t)pid;
        at = end + strspn(end, ", \n");
    } while (*at);
    return 0;
}

int option_mark(const char *text, void *target, struct error *err)
{
    struct trace_settings *settings = target;
    char *end;
    bool is_hex = text[0] == '0' && (text[1] == 'x' || text[1] == 'X');
    unsigned long long mark =
        *text >= '0' && *text <= '9' ? strtoull(text, &end, is_hex ? 16 : 10) : 0;
    if (mark == 0 || mark > UINT32_MAX || *end)
        return fail(err, -EINVAL, "'%s' is not a mark; write 1 to 4294967295, like 7 or 0x10",
                    text);
    settings->has_mark = true;
    settings->mark = (uint32_t)mark;
    return 0;
}

int option_user(const char *text, void *target, struct error *err)
{
    (void)target;
    return command_user_choose(text, err);
}

int check_user(const struct arguments *arguments)
{
    if (command_user_name() && !arguments->trailing)
        return usage_error(arguments, "--user is who runs the command after '--', and selects no "
                                      "processes; add a command, or leave it out");
    return KEEP_GOING;
}

int take_pids_and_command(const struct arguments *arguments, struct trace_settings *settings)
{
    size_t command_words = 0;
    while (arguments->trailing && arguments->trailing[command_words])
        command_words++;
    if (arguments->trailing && command_words == 0)
        return usage_error(arguments, "name a command after '--'");
    settings->command = arguments->trailing;
    struct error err;
    for (size_t i = 0; i + command_words < arguments->operand_count; i++)
        if (settings->pid_count == 0 || option_pids(arguments->operands[i], settings, &err) != 0)
            return usage_error(arguments,
                               "unexpected '%s'; a command goes after '--', and a pid after --pid",
                               arguments->operands[i]);
    return check_user(arguments);
}

int take_trace_filters(const struct arguments *arguments, struct trace_settings *settings,
                       int64_t port, int link_mode, bool no_payloads)
{
    if (!settings->input.port != !settings->output.port)
        return usage_error(arguments, "--in and --out go together; give both");
    if (settings->input.port && (port || link_mode != LINKING_AUTO))
        return usage_error(arguments, "--in and --out choose the sockets and how they are linked; "
                                      "leave out --port and --link");
    if (!!settings->cgroup + !!settings->container + !!settings->pod > 1)
        return usage_error(arguments,
                           "--cgroup, --container and --pod each name a cgroup; give one");
    if (no_payloads && settings->feed.format)
        return usage_error(arguments, "--feed reads fields of each datagram, so it cannot go with "
                                      "--no-payloads");
    settings->port = (uint16_t)port;
    settings->link_mode = link_mode;
    settings->reads_payloads = !no_payloads && link_mode == LINKING_AUTO && !settings->input.port &&
                               !settings->feed.format;
    if (settings->reads_tls && !settings->reads_payloads)
        return usage_error(arguments, "--tls reads payloads to pair requests, so it cannot go with "
                                      "--no-payloads, --link turns or none, --in or --feed");
    return take_pids_and_command(arguments, settings);
}

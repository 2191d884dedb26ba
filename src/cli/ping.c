#include "sources/ping/ping.h"

#include "cli/commands.h"
#include "cli/host.h"
#include "cli/hw_options.h"
#include "cli/pipeline.h"
#include "model/event.h"
#include "sources/ping/protocol.h"

#define DEFAULT_DURATION_NS (5 * SECOND)
#define DEFAULT_TIMEOUT_NS (5 * SECOND)
#define WARMUP_MESSAGES 200
#define WARMUP_NS (100 * MILLISECOND)
#define RUN_MAX_NS (SECOND * 86400 * 3650)
#define RATE_MIN 0.001
#define RATE_MAX 1e8

struct request {
    struct ping_settings ping;
    struct pipeline_settings pipeline;
    int64_t port, bytes, connections, depth, threads;
    int wait, stamps;
    struct hw_options hw;
    bool udp, ipv4, ipv6, warmup_given;
    char host[HOST_SIZE];
};

static int option_rate(const char *text, void *target, struct error *err)
{
    double *rate = target;
    int code = parse_rate(text, rate, err);
    if (!code && (*rate < RATE_MIN || *rate > RATE_MAX))
        return fail(err, -ERANGE, "'%s' is out of range; give 0.001 to 100M messages a second",
                    text);
    return code;
}

/* "5m" could be either, so a count takes no M. */
static int option_warmup(const char *text, void *target, struct error *err)
{
    struct request *request = target;
    struct ping_settings *ping = &request->ping;
    request->warmup_given = true;
    ping->warmup_count = ping->warmup_ns = 0;
    if (parse_duration(text, 0, &ping->warmup_ns, err) != 0 &&
        parse_count(text, &ping->warmup_count, err) != 0)
        return fail(err, -EINVAL, "'%s' is neither a count nor a time; write it like 1000 or 2s",
                    text);
    if (!ping->warmup_ns && !ping->warmup_count)
        ping->warmup_count = 1;
    return 0;
}

static int check_request(const struct arguments *arguments, struct request *request)
{
    struct ping_settings *ping = &request->ping;
    if (arguments->operand_count + (ping->host != NULL) > 1)
        return usage_error(arguments, "give one host; '%s' is one too many",
                           arguments->operands[arguments->operand_count - 1]);
    if (ping->count && ping->duration_ns)
        return usage_error(arguments, "give -n or -d, not both");
    if (request->ipv4 && request->ipv6)
        return usage_error(arguments, "give -4 or -6, not both");
    if (request->hw.enable && request->stamps == 0)
        return usage_error(arguments, "give --hw-stamps or --stamps none, not both");
    if (request->udp && request->bytes > UDP_PAYLOAD_MAX)
        return usage_error(arguments,
                           "%s bytes is too large for UDP, which carries at most 65,507; lower -b, "
                           "or use TCP",
                           format_count((uint64_t)request->bytes).text);
    if (request->udp && request->bytes == 1 && request->depth > 128)
        return usage_error(arguments, "one byte can number only 128 datagrams in flight; lower "
                                      "--depth, or use -b 2 or more");
    if (request->connections && request->connections < request->threads)
        return usage_error(arguments, "each thread needs a connection; raise --connections");
    if (arguments->operand_count)
        ping->host = arguments->operands[0];
    return ping->host ? split_host(arguments, &ping->host, request->host, &request->port)
                      : KEEP_GOING;
}

static void complete_settings(struct request *request)
{
    struct ping_settings *ping = &request->ping;
    ping->port = (uint16_t)(request->port || !ping->host ? request->port : DEFAULT_PORT);
    ping->ip_version = request->ipv4 ? 4 : request->ipv6 ? 6 : 0;
    ping->transport = request->udp ? TRANSPORT_UDP : TRANSPORT_TCP;
    ping->bytes = (size_t)request->bytes;
    ping->threads = (size_t)request->threads;
    ping->connections = (size_t)max_i64(request->connections, request->threads);
    ping->wait = request->wait == 0 ? WAIT_SPIN : WAIT_BLOCK;
    static const enum stamp_mode stamp_modes[] = {STAMPS_NONE, STAMPS_SOCKET, STAMPS_TRACE};
    ping->stamps = request->stamps < 0 ? STAMPS_BEST : stamp_modes[request->stamps];
    if (!ping->count && !ping->duration_ns)
        ping->duration_ns = DEFAULT_DURATION_NS;
    /* An open loop must not wait for replies, so it may have as many out as can be tracked. */
    size_t open_depth = request->udp && request->bytes == 1
                            ? 128
                            : max_size(DEPTH_MAX / max_size(ping->connections, 1), 1);
    ping->depth = request->depth ? (size_t)request->depth : ping->rate > 0 ? open_depth : 1;
    if (!request->warmup_given) {
        /* Warm-up is not paced, so a low rate gets a short one. */
        int64_t paced = clamp_i64((int64_t)(ping->rate / 10), 20, WARMUP_MESSAGES);
        ping->warmup_count = ping->rate > 0 ? paced : WARMUP_MESSAGES;
        ping->warmup_ns = WARMUP_NS;
    }
    request->pipeline.never_wait = ping->rate > 0;
}

static int run_source(const void *settings, const struct source_context *context, struct error *err)
{
    return ping_run(settings, context, err);
}

static int run(struct arguments *arguments)
{
    struct request request = {
        .ping.timeout_ns = DEFAULT_TIMEOUT_NS, .bytes = 1, .threads = 1, .wait = 1, .stamps = -1};
    struct ping_settings *ping = &request.ping;
    /* clang-format off */
    const struct option options[] = {
        {'a', "address", "HOST", "the echo server (default: a peer of its own, on loopback)",
         OPTION_TEXT, .target = &ping->host},
        {'p', "port", "PORT", "its port (default: 8080)",
         OPTION_INTEGER, &request.port, 1, UINT16_MAX, NULL},
        {'b', "bytes", "SIZE", "the size of a message, up to 1MiB (default: 1)",
         OPTION_SIZE, &request.bytes, 1, PAYLOAD_MAX, NULL},
        {'n', "count", "COUNT", "stop after this many round trips, not counting warm-up",
         OPTION_COUNT, &ping->count, 1, INT64_MAX, NULL},
        {'d', "duration", "TIME", "stop after this long (default: 5s)",
         OPTION_DURATION, &ping->duration_ns, 1, RUN_MAX_NS, NULL},
        {'u', "udp", NULL, "use UDP instead of TCP", OPTION_FLAG, .target = &request.udp},
        {'4', "ipv4", NULL, "use IPv4 only", OPTION_FLAG, .target = &request.ipv4},
        {'6', "ipv6", NULL, "use IPv6 only", OPTION_FLAG, .target = &request.ipv6},
        {0, "rate", "N", "send N a second in all, whether or not replies come, and time each from "
         "when it was due (default: send when the reply comes)",
         OPTION_CUSTOM, &ping->rate, .parse = option_rate},
        {0, "connections", "N", "connections in all (default: one for each thread)",
         OPTION_COUNT, &request.connections, 1, EVENT_FLOWS_MAX, NULL},
        {0, "depth", "N", "messages in flight on each connection (default: 1; with --rate, up to "
         "16,384 in all)", OPTION_COUNT, &request.depth, 1, DEPTH_MAX, NULL},
        {0, "threads", "N", "timed threads (default: 1)",
         OPTION_INTEGER, &request.threads, 1, EVENT_THREADS_MAX, NULL},
        {0, "wait", "spin|block", "busy-poll for replies, or sleep (default: block)",
         OPTION_CHOICE, .target = &request.wait},
        {0, "cpu", "LIST", "pin the timed threads to these CPUs, as in 3 or 2,4-6",
         OPTION_CUSTOM, &ping->cpus, .parse = option_cpu_list},
        {0, "stamps", "none|socket|trace", "kernel timestamps, which split a round trip into stages; "
         "trace needs privilege, and gives every stage and cause "
         "(default: socket, where the system has them)", OPTION_CHOICE, .target = &request.stamps},
        OPTIONS_HW_STAMPS(request.hw),
        {0, "warmup", "COUNT|TIME", "unrecorded messages first (default: 200, or 100ms)",
         OPTION_CUSTOM, &request, .parse = option_warmup},
        {0, "retry", "TIME", "wait this long for a server that is not up yet",
         OPTION_DURATION, &ping->retry_ns, 0, RUN_MAX_NS, NULL},
        {0, "timeout", "TIME", "give up on a server that is silent this long (default: 5s)",
         OPTION_DURATION, &ping->timeout_ns, MILLISECOND, 86400 * SECOND, NULL},
        OPTION_RECORD(request.pipeline),
        OPTION_SPIKE(request.pipeline, "auto"),
        OPTIONS_SUMMARY(request.pipeline),
    };
    /* clang-format on */
    int result = options_parse(arguments, options, ARRAY_SIZE(options));
    if (result == KEEP_GOING)
        result = check_request(arguments, &request);
    if (result == KEEP_GOING)
        result = hw_options_mode(arguments, &request.hw, &ping->hw_mode);
    if (result != KEEP_GOING)
        return result;
    complete_settings(&request);
    if (ping->depth * ping->connections > DEPTH_MAX)
        return usage_error(arguments, "at most 16,384 messages can be in flight; lower --depth or "
                                      "--connections");
    return pipeline_run_source(arguments, &request.pipeline, run_source, ping);
}

const struct command ping_command = {
    .name = "ping",
    .synopsis = "[HOST] [OPTIONS]",
    .summary = "Time round trips to an echo server, and say which side made the slow ones late",
    .examples = "  whylate ping                                  this machine alone\n"
                "  whylate ping 10.0.0.2 -b 64 --wait spin --cpu 3 -o run.wlat\n"
                "  whylate ping 10.0.0.2 --udp --rate 10k -d 1m --fail-if 'p99>50us'\n",
    .run = run,
};

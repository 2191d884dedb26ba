#include "sources/import/import.h"

#include <sys/stat.h>

#include "base/os.h"
#include "cli/commands.h"
#include "cli/filters.h"
#include "cli/pipeline.h"
#include "sources/listen/feed_socket.h"

static int parse_line(const char *text, size_t length, struct endpoint *line, struct error *err)
{
    char word[256];
    struct feed_socket_request request = {0};
    snprintf(word, sizeof(word), "%.*s", (int)min_size(length, sizeof(word) - 1), text);
    int code = feed_socket_parse(word, &request, err);
    if (!code)
        *line = address_endpoint(&request.address);
    return code;
}

static int option_lines(const char *text, void *target, struct error *err)
{
    struct feed_settings *feed = target;
    const char *comma = strchr(text, ',');
    if (!comma)
        return fail(err, -EINVAL, "name two destinations, as in 224.0.31.1:14310,224.0.32.1:15310");
    int code = parse_line(text, (size_t)(comma - text), &feed->lines[0], err);
    if (!code)
        code = parse_line(comma + 1, strlen(comma + 1), &feed->lines[1], err);
    if (!code && endpoints_equal(&feed->lines[0], &feed->lines[1]))
        return fail(err, -EINVAL, "the two lines must differ in address or port");
    feed->has_lines = true;
    return code;
}

static int open_file(const char *path, struct import_settings *settings, struct error *err)
{
    bool is_stdin = strcmp(path, "-") == 0;
    struct stat status;
    settings->title = is_stdin ? "standard input" : path;
    if (!is_stdin && stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return fail(err, -EISDIR, "%s is a directory; name one file in it", path);
    settings->file = is_stdin ? stdin : fopen(path, "rb");
    if (settings->file)
        return 0;
    int code = last_error();
    return fail(err, code, "cannot open %s: %s; check the path", path, strerror(-code));
}

static int run_source(const void *settings, const struct source_context *context, struct error *err)
{
    return import_run(settings, context, err);
}

static int import_file(const struct arguments *arguments, struct import_settings *settings,
                       const struct pipeline_settings *pipeline)
{
    if (arguments->operand_count != 1)
        return usage_error(arguments, arguments->operand_count
                                          ? "import one file at a time; record each with -o, and "
                                            "'whylate report' joins them"
                                          : "name a file, or - for standard input");
    if (settings->feed.has_lines && !settings->feed.layout.fields[FIELD_SEQUENCE].size)
        return usage_error(arguments, "--lines are merged by sequence number, so give --feed");
    struct error err;
    if (open_file(arguments->operands[0], settings, &err) != 0)
        return failure(&err);
    int result = pipeline->recording && os_is_destination(settings->file, pipeline->recording)
                     ? usage_error(arguments, "-o would overwrite the file that is being read")
                     : pipeline_run_source(arguments, pipeline, run_source, settings);
    if (settings->file != stdin)
        fclose(settings->file);
    return result;
}

static int run(struct arguments *arguments)
{
    struct import_settings settings = {0};
    struct filter filter = {0};
    struct pipeline_settings pipeline = {.is_import = true, .filter = &filter};
    int64_t port = 0;
    int vantage = VANTAGE_AUTO, link_mode = LINKING_AUTO;
    /* clang-format off */
    const struct option options[] = {
        {0, "feed", FEED_VALUE_NAME, "captures: " FEED_HELP,
         OPTION_CUSTOM, &settings.feed.layout, .parse = feed_layout_option},
        {0, "lines", "A,B", "captures: the ADDR:PORT of a feed's two lines (default: any two that "
         "carry the same packets)", OPTION_CUSTOM, &settings.feed, .parse = option_lines},
        {'p', "port", "PORT", "captures: only packets with this port, which for TCP is the "
         "server's", OPTION_INTEGER, &port, 1, UINT16_MAX, NULL},
        {0, "at", "auto|client|server", "captures: the end of TCP connections that it was made on "
         "(default: auto, from their handshakes)", OPTION_CHOICE, .target = &vantage},
        {0, "link", "auto|turns|none", "captures: pair TCP requests with replies by turns unless "
         "they overlap, always, or never (default: auto)", OPTION_CHOICE, .target = &link_mode},
        {0, "columns", "MAP", "CSV: the file's own names, and units, for seq, stream, send_ts, "
         "hw_ts, sw_ts, app_ts, tx_app_ts and tx_hw_ts, as in hw_ts=nic_time:us,app_ts=t2",
         OPTION_CUSTOM, &settings.columns, .parse = column_choices_option},
        {0, "unit", "ns|us|ms|s", "CSV: the unit of columns that name none (default: ns)",
         OPTION_CUSTOM, &settings.columns, .parse = column_unit_option},
        {0, "decimal", "auto|point|comma", "CSV: the decimal mark (default: auto)",
         OPTION_CHOICE, .target = &settings.columns.decimal_mark},
        {0, "same-clock", NULL, "CSV: the NIC's stamps are known to be on the host's clock",
         OPTION_FLAG, .target = &settings.same_clock},
        OPTIONS_OPERATIONS(filter),
        OPTION_RECORD(pipeline),
        OPTION_SPIKE(pipeline, "auto"),
        OPTIONS_SUMMARY(pipeline),
    };
    /* clang-format on */
    int result = options_parse(arguments, options, ARRAY_SIZE(options));
    if (result != KEEP_GOING)
        return result;
    settings.port = (uint16_t)port;
    settings.vantage = vantage;
    settings.link_mode = (enum link_mode)link_mode;
    return import_file(arguments, &settings, &pipeline);
}

const struct command import_command = {
    .name = "import",
    .synopsis = "FILE [OPTIONS]",
    .summary = "Analyse a packet capture, a sockperf log or a CSV file of your own stamps",
    .examples = "  whylate import feed.pcap.gz --feed iex\n"
                "  tcpdump -w - port 6379 | whylate import - --port 6379\n"
                "  whylate import stamps.csv --columns hw_ts=nic,app_ts=read:us -o stamps.wlat\n",
    .run = run,
};

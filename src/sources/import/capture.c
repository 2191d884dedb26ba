#include "sources/import/capture.h"

#include <inttypes.h>

#include "feed/layout_fit.h"
#include "sources/import/tcp.h"
#include "sources/import/udp.h"

const char *capture_format(struct cursor head)
{
    uint32_t magic = cursor_left(&head) >= 4 ? (uint32_t)load_le(head.at, 4) : 0;
    if (magic == 0x0a0d0d0a && cursor_left(&head) >= 12) /* alone, these are blank lines */
        magic = (uint32_t)load_le(head.at + 8, 4);
    for (int order = 0; order < 2; order++, magic = __builtin_bswap32(magic)) {
        if (magic == 0x1a2b3c4d)
            return "pcapng";
        /* Microseconds, nanoseconds, and an old Linux variant. */
        if (magic == 0xa1b2c3d4 || magic == 0xa1b23c4d || magic == 0xa1b2cd34)
            return "pcap";
    }
    return NULL;
}

#ifndef WHYLATE_HAS_PCAP

int capture_read(struct job *job, struct error *err)
{
    return fail(err, -ENOTSUP,
                "%s is a capture, and this whylate was built without libpcap; install it (on "
                "Debian, libpcap-dev) and build again",
                job->title);
}

#else

#include <pcap/pcap.h>

struct capture {
    struct job *job;
    enum link_layer layer;
    struct feed *feed;
    struct tcp_capture *tcp;
    struct udp_capture *udp;
    uint64_t packets, by_transport[TRANSPORT_COUNT], unreadable, clipped;
    size_t feed_header_size;
    struct fit fit; /* to suggest a feed, when none is named */
    int64_t now_ns;
    bool has_nanoseconds;
};

static ssize_t read_input(void *input, char *into, size_t capacity)
{
    return (ssize_t)input_read(input, into, capacity);
}

static void begin(struct job *job)
{
    const char *format = capture_format(input_head(job->input));
    job_begin(job, format, format);
}

static int find_link_layer(struct capture *capture, int type, struct error *err)
{
    static const struct {
        int type;
        enum link_layer layer;
    } known[] = {
        {DLT_EN10MB, LAYER_ETHERNET},
        {DLT_LINUX_SLL, LAYER_COOKED},
        {276, LAYER_COOKED_V2}, /* DLT_LINUX_SLL2, which older headers lack */
        {DLT_NULL, LAYER_BSD_LOOPBACK},
        {DLT_LOOP, LAYER_BSD_LOOPBACK},
        {DLT_RAW, LAYER_IP},
        {DLT_IPV4, LAYER_IP},
        {DLT_IPV6, LAYER_IP},
    };
    for (size_t i = 0; i < ARRAY_SIZE(known); i++) {
        capture->layer = known[i].layer;
        if (known[i].type == type)
            return 0;
    }
    const char *name = pcap_datalink_val_to_description(type);
    return fail(err, -ENOTSUP,
                "%s has link type %d (%s); capture Ethernet, Linux cooked, loopback or raw IP",
                capture->job->title, type, name ? name : "unknown");
}

static int add_to_feed(struct capture *capture, const struct segment *segment, struct error *err)
{
    if (!capture->feed && !(capture->feed = job_new_feed(capture->job, true)))
        return fail_memory(err);
    const struct feed_layout *layout = &capture->job->settings->feed.layout;
    if (!layout->format && capture->fit.packets < FIT_SAMPLE)
        fit_try(&capture->fit, layout, &(struct feed_header){0}, segment->payload,
                segment->captured, segment->bytes);
    capture->clipped += segment->captured < min_size(segment->bytes, capture->feed_header_size);
    struct message message;
    message_reset(&message);
    message.origin.flow = (struct flow){segment->to, segment->from, TRANSPORT_UDP};
    message.start_ns = capture->now_ns;
    message.bytes = segment->bytes;
    message.bound_ns = capture->has_nanoseconds ? 0 : MICROSECOND;
    struct feed_packet packet = {
        .message = &message, .payload = segment->payload, .captured = segment->captured};
    return feed_add(capture->feed, &packet, err);
}

static int take_datagram(struct capture *capture, const struct segment *segment, struct error *err)
{
    const struct import_settings *settings = capture->job->settings;
    if (settings->feed.layout.format || settings->link_mode == LINKING_NONE)
        return add_to_feed(capture, segment, err);
    if (!capture->udp && !(capture->udp = udp_capture_new(capture->job)))
        return fail_memory(err);
    int taken = udp_capture_add(capture->udp, segment, capture->now_ns, err);
    return taken < 0 ? taken : taken ? 0 : add_to_feed(capture, segment, err);
}

static bool take_time(struct capture *capture, const struct timeval *stamp)
{
    /* The file's seconds are unsigned, though libpcap makes those after 2038 negative. */
    int64_t seconds = stamp->tv_sec < 0 ? (int64_t)(uint32_t)stamp->tv_sec : stamp->tv_sec;
    if (seconds >= (TIME_MAX - DURATION_MAX) / SECOND || stamp->tv_usec < 0)
        return false;
    capture->now_ns = seconds * SECOND + stamp->tv_usec;
    /* libpcap does not say how fine the file's stamps were. */
    capture->has_nanoseconds |= stamp->tv_usec % MICROSECOND != 0;
    return true;
}

static int take_frame(struct capture *capture, const struct pcap_pkthdr *header,
                      const uint8_t *frame, struct error *err)
{
    struct segment segment;
    enum frame_content content =
        take_time(capture, &header->ts)
            ? frame_dissect(capture->layer, frame, header->caplen, header->len, &segment)
            : FRAME_SHORT;
    if (capture->packets++ == 0) {
        begin(capture->job);
        job_tie_clock(capture->job, capture->now_ns, capture->now_ns);
    }
    capture->unreadable += content == FRAME_SHORT;
    uint16_t port = capture->job->settings->port;
    if (content != FRAME_SEGMENT || (port && segment.from.port != port && segment.to.port != port))
        return 0;
    capture->by_transport[segment.transport]++;
    if (segment.transport == TRANSPORT_UDP)
        return take_datagram(capture, &segment, err);
    if (!capture->tcp && !(capture->tcp = tcp_capture_new(capture->job)))
        return fail_memory(err);
    return tcp_capture_add(capture->tcp, &segment, capture->now_ns, err);
}

static int explain_early_end(const struct capture *capture, const char *reason, struct error *err)
{
    const struct job *job = capture->job;
    /* libpcap reads only those pcapng files whose interfaces are all alike. */
    bool is_mixed = strstr(reason, "different from");
    const char *what = is_mixed                      ? "mixes kinds of interface"
                       : strstr(reason, "truncated") ? "is cut short"
                                                     : "is damaged";
    if (!capture->packets)
        return fail(err, -EBADMSG, "%s %s (%s), and no packet can be read; %s", job->title, what,
                    reason,
                    is_mixed ? "pick one, as with tshark -Y frame.interface_id==0 -F nsecpcap -w"
                             : "capture it again");
    if (!input_problem(job->input))
        sink_note(job->sink, NOTE_INCOMPLETE,
                  "%s %s (%s); these results are from its first %s packets", job->title, what,
                  reason, format_count(capture->packets).text);
    return 0;
}

static int read_frames(struct capture *capture, pcap_t *pcap, struct error *err)
{
    struct pcap_pkthdr *header;
    const uint8_t *frame;
    int got = 0, code = find_link_layer(capture, pcap_datalink(pcap), err);
    while (!code && (got = pcap_next_ex(pcap, &header, &frame)) == 1)
        code = take_frame(capture, header, frame, err);
    if (!code && got == PCAP_ERROR)
        return explain_early_end(capture, pcap_geterr(pcap), err);
    if (!code && !capture->packets)
        begin(capture->job);
    return code;
}

static void tell_of_packets(const struct capture *capture)
{
    const struct job *job = capture->job;
    const struct sink *sink = job->sink;
    uint64_t tcp = capture->by_transport[TRANSPORT_TCP], udp = capture->by_transport[TRANSPORT_UDP];
    sink_fact(sink, "import.packets", "%" PRIu64, capture->packets);
    sink_fact(sink, "import.tcp_packets", "%" PRIu64, tcp);
    sink_fact(sink, "import.udp_packets", "%" PRIu64, udp);
    if (capture->unreadable || capture->clipped)
        sink_note(sink, NOTE_WARNING,
                  "the headers of %s of the packets are damaged or were not captured whole; keep "
                  "more of each, as with tcpdump -s 256",
                  format_count(capture->unreadable + capture->clipped).text);
    if (!tcp && !udp)
        sink_note(sink, NOTE_WARNING, "none of the %s packets in %s is TCP or UDP%s",
                  format_count(capture->packets).text, job->title,
                  job->settings->port ? " on the port in --port" : "");
    else if (!udp && capture->feed_header_size)
        sink_note(sink, NOTE_WARNING, "there are no UDP packets, so --feed does nothing");
    enum feed_format likely = fit_likely_format(&capture->fit);
    if (likely != FEED_NONE)
        sink_note(sink, NOTE_WARNING,
                  "the UDP packets look like a feed; give --feed %s to follow its sequence",
                  feed_format_name(likely));
    if (capture->feed && !job->settings->feed.layout.format)
        sink_note(sink, NOTE_BLIND_SPOT,
                  "Without --feed, UDP packets have no sequence or send time, so only the gaps "
                  "between them are judged.");
    if (udp)
        sink_note(
            sink, NOTE_BLIND_SPOT,
            "A capture has one stamp for each packet, so this host's time after it is unseen.");
}

int capture_read(struct job *job, struct error *err)
{
    struct capture capture = {.job = job,
                              .feed_header_size = feed_layout_size(&job->settings->feed.layout)};
    char reason[PCAP_ERRBUF_SIZE] = "";
    FILE *stream = fopencookie(job->input, "r", (cookie_io_functions_t){.read = read_input});
    if (!stream)
        return fail_memory(err);
    pcap_t *pcap =
        pcap_fopen_offline_with_tstamp_precision(stream, PCAP_TSTAMP_PRECISION_NANO, reason);
    if (!pcap) {
        fclose(stream);
        return explain_early_end(&capture, reason, err);
    }
    int code = read_frames(&capture, pcap, err);
    pcap_close(pcap);
    if (capture.tcp)
        tcp_capture_finish(capture.tcp, capture.now_ns);
    if (capture.udp)
        udp_capture_finish(capture.udp, capture.now_ns);
    code = job_finish_feed(capture.feed, code, err);
    if (job->begun)
        tell_of_packets(&capture);
    tcp_capture_free(capture.tcp);
    udp_capture_free(capture.udp);
    feed_free(capture.feed);
    return code;
}

#endif

/* Everything that a source can say. The analysis and the recorder both take this one stream. */
#pragma once

#include "model/message.h"

/* Recordings store these numbers: only append. */
enum tally {
    TALLY_LOST,    /* messages that never arrived */
    TALLY_DROPPED, /* events that whylate itself lost */
    TALLY_DUPLICATE,
    TALLY_REORDERED,
    TALLY_CLOCK_STEP,
    TALLY_GAP, /* runs of lost sequence numbers */
    TALLY_WRAP,
    TALLY_RESET,
    TALLY_SOCKET_DROP, /* packets that found the receiving socket full */
    TALLY_LOST_HERE,   /* the part of TALLY_LOST that those packets held */
    TALLY_LISTEN_OVERFLOW,
    TALLY_FRAMING_LOST, /* times that a protocol's boundaries could not be followed */
    TALLY_COUNT,
};

enum note_kind {
    NOTE_WARNING,
    NOTE_BLIND_SPOT,
    NOTE_INCOMPLETE, /* a warning that part of the input is missing */
    NOTE_KIND_COUNT,
};

enum record_type {
    RECORD_MESSAGE,
    RECORD_FACT,
    RECORD_CLOCK,
    RECORD_TALLY,
    RECORD_NOTE,
    RECORD_PACKET, /* for the raw view; never recorded */
    RECORD_STREAM,
};

struct packet {
    uint64_t number, skb;
    uint64_t request_number, request_skb; /* of the packet that it answers; 0 if none */
    struct flow flow;
    bool is_outbound;
    uint32_t mark, sequence, bytes;
    size_t hook_count;
    struct packet_hook {
        const char *name;
        int64_t time_ns;
    } hooks[4];
};

/* The facts that outputs rely on. */
#define FACT_SPIKE_RULE "spike"
#define FACT_TITLE "title"
#define FACT_FILTER "only"            /* what `report` was asked to pick; never recorded */
#define FACT_REACTIONS "reactions"    /* the --in and --out of a trace */
#define FACT_SAMPLING "one_flow_in"   /* is followed from now on; given again at each change */
#define FACT_MISSED "missed_messages" /* given once a trace has failed to see some */
#define FACT_COUNTER_HZ "host.counter_hz"
#define FACT_TICK "tick_ns" /* after "host." or "peer." */

/* The text of facts and notes is borrowed for the call only. */
struct record {
    enum record_type type;
    union {
        const struct message *message;
        const struct packet *packet;
        const struct stream_totals *stream;
        struct {
            const char *key, *value;
        } fact; /* a setting, or with "host." or "peer." before its key, a trait of a machine */
        struct clock_sample {
            int64_t monotonic_ns, realtime_ns, bound_ns;
        } clock;
        struct tally_window {
            enum tally what;
            int64_t count, start_ns, end_ns;
        } tally;
        struct {
            enum note_kind kind;
            const char *text;
        } note;
    };
};

struct sink {
    void (*put)(void *context, const struct record *record);
    void *context;
};

void sink_message(const struct sink *sink, const struct message *message);
void sink_packet(const struct sink *sink, const struct packet *packet);
void sink_clock(const struct sink *sink, struct clock_sample clock);
/* Does nothing for a count of 0. */
void sink_tally(const struct sink *sink, struct tally_window tally);
void sink_fact(const struct sink *sink, const char *key, const char *format, ...) PRINTF_LIKE(3, 4);
void sink_note(const struct sink *sink, enum note_kind kind, const char *format, ...)
    PRINTF_LIKE(3, 4);

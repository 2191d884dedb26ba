#include "sources/ping/trace_report.h"

#include <stdlib.h>

#include "sources/ping/self_trace.h"
#include "store/encoder.h"

#define FRAME_BYTES (REPLY_MAX / 2)
/* Other clients' messages are traced too, so a report could otherwise grow with their rate. */
#define REPORT_BYTES_MAX (8 * MIB)

struct trace_report {
    struct echo_shared *echoes;
    struct names *names;
    struct encoder *encoder;
    struct self_trace *trace;
    struct buffer *out;
};

static void end_frame(struct trace_report *report)
{
    const struct buffer *payload = encoder_payload(report->encoder);
    if (payload->size > 0 && !payload->failed) {
        size_t frame = frame_begin(report->out, FRAME_TRACED);
        buffer_add(report->out, payload->data, payload->size);
        frame_end(report->out, frame);
    }
    encoder_reset(report->encoder);
}

static void take_record(void *context, const struct record *record)
{
    struct trace_report *report = context;
    if (record->type != RECORD_MESSAGE || record->message->origin.kind != KIND_SERVED ||
        report->out->size >= REPORT_BYTES_MAX)
        return;
    int thread = echo_thread_number(report->echoes, record->message->origin.tid);
    if (thread < 0)
        return;
    /* The client finds its own by time, and learns nothing of who else is served. */
    struct message message;
    message_copy(&message, record->message);
    memset(&message.origin, 0, sizeof(message.origin));
    message.origin.kind = KIND_SERVED;
    message.origin.tid = (uint32_t)thread;
    message.sequence = message.serial = 0;
    for (size_t i = 0; i < message.evidence_count; i++) {
        message.evidence[i].other = 0;
        message.evidence[i].stack = NULL;
        message.evidence[i].holder = (struct lock_holder){0};
    }
    encoder_add(report->encoder, &(struct record){.type = RECORD_MESSAGE, .message = &message},
                KEEP_WINDOWS);
    if (encoder_payload(report->encoder)->size >= FRAME_BYTES)
        end_frame(report);
}

int trace_report_open(struct echo_shared *echoes, struct trace_report **out, struct error *err)
{
    struct trace_report *report = calloc(1, sizeof(*report));
    if (!report)
        return fail_memory(err);
    report->echoes = echoes;
    report->names = names_new();
    report->encoder = encoder_new(CODEC_PLAIN);
    int code = report->names && report->encoder
                   ? self_trace_open(echoes->port, report->names,
                                     (struct sink){take_record, report}, &report->trace, err)
                   : fail_memory(err);
    if (code)
        trace_report_close(report);
    else
        *out = report;
    return code;
}

void trace_report_write(struct trace_report *report, struct buffer *out)
{
    report->out = out;
    self_trace_drain(report->trace);
    end_frame(report);
}

void trace_report_close(struct trace_report *report)
{
    if (!report)
        return;
    self_trace_close(report->trace);
    encoder_free(report->encoder);
    names_free(report->names);
    free(report);
}

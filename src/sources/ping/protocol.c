#include "sources/ping/protocol.h"

#include "model/message.h"

int frame_peek(struct cursor input, size_t body_max, struct frame *frame)
{
    if (cursor_left(&input) < FRAME_HEADER_SIZE)
        return 0;
    size_t size = (size_t)load_le(input.at + 1, 4);
    if (size > body_max)
        return -EMSGSIZE;
    if (cursor_left(&input) < FRAME_HEADER_SIZE + size)
        return 0;
    *frame = (struct frame){input.at[0], cursor_over(input.at + FRAME_HEADER_SIZE, size),
                            FRAME_HEADER_SIZE + size};
    return 1;
}

size_t frame_begin(struct buffer *out, enum frame_type type)
{
    size_t start = out->size;
    buffer_add(out, (uint8_t[FRAME_HEADER_SIZE]){(uint8_t)type}, FRAME_HEADER_SIZE);
    return start;
}

void frame_end(struct buffer *out, size_t start)
{
    if (!out->failed)
        store_le(out->data + start + 1, out->size - start - FRAME_HEADER_SIZE, 4);
}

void join_write(struct buffer *out, const struct join *join)
{
    size_t frame = frame_begin(out, FRAME_JOIN);
    buffer_varint(out, join->lowest_version);
    buffer_varint(out, join->highest_version);
    buffer_varint(out, join->first_token);
    buffer_varint(out, join->flow_count);
    buffer_varint(out, join->message_size);
    if (join->wants_trace)
        buffer_varint(out, 1);
    frame_end(out, frame);
}

bool join_read(struct cursor body, struct join *join)
{
    join->lowest_version = cursor_varint(&body);
    join->highest_version = cursor_varint(&body);
    join->first_token = cursor_varint(&body);
    join->flow_count = cursor_at_most(&body, EVENT_FLOWS_MAX);
    join->message_size = cursor_at_most(&body, PAYLOAD_MAX);
    join->wants_trace = cursor_left(&body) > 0 && (cursor_varint(&body) & 1);
    return !body.failed && join->flow_count > 0 && join->message_size > 0;
}

static bool names_a_message(uint8_t kind)
{
    return kind <= EVENT_READ;
}

/* 0 stands for an unknown time; any other is its distance from the last, plus one. */
static void write_time(struct buffer *out, struct event_coder *coder, int64_t time_ns)
{
    if (time_ns <= 0 || time_ns > PEER_TIME_MAX) {
        buffer_varint(out, 0);
        return;
    }
    int64_t step = time_ns - coder->time_ns;
    buffer_signed(out, step >= 0 ? step + 1 : step);
    coder->time_ns = time_ns;
}

static int64_t read_time(struct cursor *body, struct event_coder *coder)
{
    int64_t step = cursor_signed(body, PEER_TIME_MAX + 1);
    if (step == 0)
        return 0;
    int64_t time_ns = coder->time_ns + (step > 0 ? step - 1 : step);
    if (time_ns <= 0 || time_ns > PEER_TIME_MAX) {
        body->failed = true;
        return 0;
    }
    return coder->time_ns = time_ns;
}

void event_write(struct buffer *out, struct event_coder *coder, const struct event *event)
{
    uint8_t head[] = {event->kind, event->flags, event->cause, event->thread};
    buffer_add(out, head, sizeof(head));
    buffer_signed(out, event->cpu);
    buffer_varint(out, event->flow);
    buffer_varint(out, event->amount - (names_a_message(event->kind) ? coder->number : 0));
    if (names_a_message(event->kind))
        coder->number = event->amount;
    write_time(out, coder, event->before_ns);
    write_time(out, coder, event->start_ns);
    write_time(out, coder, event->end_ns);
}

bool event_read(struct cursor *body, struct event_coder *coder, struct event *event)
{
    if (cursor_left(body) < 4)
        return false;
    const uint8_t *head = body->at;
    body->at += 4;
    event->kind = head[0];
    event->flags = head[1];
    event->cause = head[2] < CAUSE_COUNT ? head[2] : CAUSE_UNKNOWN;
    event->thread = head[3];
    event->cpu = (int16_t)cursor_signed(body, INT16_MAX);
    event->flow = (uint16_t)cursor_at_most(body, EVENT_FLOWS_MAX - 1);
    if (names_a_message(event->kind))
        event->amount = coder->number += cursor_varint(body);
    else
        event->amount = cursor_at_most(body, DURATION_MAX);
    event->before_ns = read_time(body, coder);
    event->start_ns = read_time(body, coder);
    event->end_ns = read_time(body, coder);
    bool window_sound =
        names_a_message(event->kind) ||
        (event->start_ns <= event->end_ns && event->end_ns - event->start_ns <= DURATION_MAX);
    return !body->failed && event->thread < EVENT_THREADS_MAX && window_sound;
}

#include "model/record.h"

#include <stdarg.h>
#include <stdio.h>

void sink_message(const struct sink *sink, const struct message *message)
{
    sink->put(sink->context, &(struct record){.type = RECORD_MESSAGE, .message = message});
}

void sink_packet(const struct sink *sink, const struct packet *packet)
{
    sink->put(sink->context, &(struct record){.type = RECORD_PACKET, .packet = packet});
}

void sink_clock(const struct sink *sink, struct clock_sample clock)
{
    sink->put(sink->context, &(struct record){.type = RECORD_CLOCK, .clock = clock});
}

void sink_tally(const struct sink *sink, struct tally_window tally)
{
    if (tally.count > 0)
        sink->put(sink->context, &(struct record){.type = RECORD_TALLY, .tally = tally});
}

void sink_fact(const struct sink *sink, const char *key, const char *format, ...)
{
    char value[512];
    va_list args;
    va_start(args, format);
    vsnprintf(value, sizeof(value), format, args);
    va_end(args);
    sink->put(sink->context, &(struct record){.type = RECORD_FACT, .fact = {key, value}});
}

void sink_note(const struct sink *sink, enum note_kind kind, const char *format, ...)
{
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    sink->put(sink->context, &(struct record){.type = RECORD_NOTE, .note = {kind, text}});
}

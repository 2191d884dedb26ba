/*
 * Makes a long recording from a short real one. Each copy comes SECONDS after the last, and has
 * serials, sequence numbers and trace ids of its own.
 */
#include <stdio.h>

#include "base/buffer.h"
#include "store/reader.h"
#include "store/writer.h"
#include "support.h"

#define SERIALS_PER_COPY (UINT64_C(1) << 24)
#define BYTES_PER_COPY (UINT64_C(1) << 22)

struct repeater {
    struct writer *writer;
    int64_t period_ns;
    uint64_t copy;
};

static void renumber(uint64_t *serial, uint64_t copy)
{
    *serial += *serial ? copy * SERIALS_PER_COPY : 0;
}

static void put(void *context, const struct record *record)
{
    const struct repeater *repeater = context;
    if (record->type != RECORD_MESSAGE) {
        if (repeater->copy == 0)
            writer_put(repeater->writer, record, false);
        return;
    }
    struct message message;
    message_copy(&message, record->message);
    message_shift(&message, (int64_t)repeater->copy * repeater->period_ns);
    message.sequence = (uint32_t)(message.sequence + repeater->copy * BYTES_PER_COPY);
    renumber(&message.serial, repeater->copy);
    renumber(&message.on_behalf_of, repeater->copy);
    if (trace_context_is_set(&message.operation.trace))
        store_le(message.operation.trace.trace_id, repeater->copy, 4);
    bool was_notable = false;
    for (size_t i = 0; i < message.evidence_count; i++) {
        struct evidence *evidence = &message.evidence[i];
        renumber(&evidence->other, repeater->copy);
        was_notable |=
            !(evidence->flags & EVIDENCE_NO_WINDOW) || (evidence->culprit.name && !message.serial);
    }
    writer_put(repeater->writer, &(struct record){.type = RECORD_MESSAGE, .message = &message},
               was_notable);
}

int main(int argc, char **argv)
{
    FILE *file = argc == 5 ? fopen(argv[1], "rb") : NULL;
    if (!file)
        usage("RECORDING COPIES SECONDS FILE");
    struct repeater repeater = {.period_ns = number_argument(argv[3]) * SECOND};
    struct reading reading = {
        .file = file, .title = argv[1], .names = names_new(), .sink = {put, &repeater}};
    struct error err;
    int code = reading.names ? writer_open(argv[4], &repeater.writer, &err) : fail_memory(&err);
    for (; !code && repeater.copy < (uint64_t)number_argument(argv[2]); repeater.copy++) {
        rewind(file);
        code = recording_read(&reading, &err);
    }
    if (!code)
        code = writer_close(repeater.writer, &err);
    if (code)
        fprintf(stderr, "%s\n", err.text);
    names_free(reading.names);
    fclose(file);
    return code != 0;
}

/*
 * Writes a seeded recording of two traced services, with many flows, several causes and a shift,
 * for the report's tests and benchmarks. NAME is the first service, a culprit and the host.
 */
#include <stdio.h>

#include "store/writer.h"
#include "support.h"

#define FLOWS 8
#define REALTIME_NS (INT64_C(1772373900) * SECOND) /* 2026-03-01T14:05:00Z */

static const struct stage shape[] = {
    {STAGE_RX_IP, STAGE_RX_IP, SIDE_LOCAL, 0, 900},
    {STAGE_RX_TRANSPORT, STAGE_RX_TRANSPORT, SIDE_LOCAL, 0, 1400},
    {STAGE_RX_WAKEUP, STAGE_RX_WAKEUP, SIDE_LOCAL, 0, 4000},
    {STAGE_RX_QUEUE, STAGE_RX_COPY, SIDE_LOCAL, 0, 2500},
    {STAGE_APP, STAGE_APP, SIDE_LOCAL, 0, 8000},
    {STAGE_TX_COPY, STAGE_TX_IP, SIDE_LOCAL, 0, 2200},
    {STAGE_TX_QUEUE, STAGE_TX_DRIVER, SIDE_LOCAL, 0, 700},
};

struct fault {
    enum cause cause;
    uint8_t stage;
    int64_t least_ns, most_ns;
    struct culprit culprit;
};

struct mixture {
    struct writer *writer;
    const char *name;
    int64_t count, late_percent;
    uint64_t random;
};

static void put(void *context, const struct record *record)
{
    writer_put(((struct mixture *)context)->writer, record, false);
}

static struct origin origin_of(const struct mixture *mixture, int64_t flow)
{
    bool is_second = flow >= FLOWS - 2;
    return (struct origin){
        .service = is_second ? "10.0.0.1:5432" : mixture->name,
        .flow = {{{10, 0, 0, 1}, is_second ? 5432 : 80, 4},
                 {{10, 0, 1, (uint8_t)(1 + flow % 2)}, (uint16_t)(41000 + flow), 4},
                 TRANSPORT_TCP},
        .kind = KIND_SERVED,
        .pid = is_second ? 200 : 100,
        .tid = is_second ? 200 : 101,
    };
}

/* Returns whether it delayed the message. */
static bool add_stages(struct mixture *mixture, struct message *message, int64_t factor)
{
    const struct fault faults[] = {
        {CAUSE_PREEMPTED, 2, 100000, 900000, {mixture->name, 812}},
        {CAUSE_IRQ, 4, 40000, 70000, {"local_timer", 0}},
        {CAUSE_PAGE_FAULT, 4, 50000, 200000, {"[heap]", 0}},
        {CAUSE_UNKNOWN, 5, 40000, 120000, {NULL, 0}},
    };
    uint64_t *random = &mixture->random;
    const struct fault *fault = &faults[random_between(random, 0, ARRAY_SIZE(faults) - 1)];
    bool is_late = random_between(random, 0, 99) < mixture->late_percent;
    for (size_t i = 0; i < ARRAY_SIZE(shape); i++) {
        struct stage stage = shape[i];
        int64_t start_ns = message_end(message), delay_ns = 0;
        if (is_late && i == fault->stage)
            delay_ns = random_between(random, fault->least_ns, fault->most_ns);
        stage.ns = random_between(random, stage.ns, stage.ns * 5 / 4);
        stage.ns = stage.ns * (stage.first == STAGE_APP ? factor : 1) + delay_ns;
        struct evidence evidence = {.cause = (uint8_t)fault->cause,
                                    .stage = message_add_stage(message, stage),
                                    .cpu = 1,
                                    .ns = delay_ns,
                                    .start_ns = start_ns + 500,
                                    .end_ns = start_ns + 500 + delay_ns,
                                    .culprit = fault->culprit};
        if (delay_ns && fault->cause != CAUSE_UNKNOWN)
            message_add_evidence(message, &evidence);
    }
    return is_late;
}

static void generate(struct mixture *mixture)
{
    const struct sink sink = {put, mixture};
    int64_t now_ns = 1000 * SECOND;
    sink_fact(&sink, FACT_TITLE, "%s", mixture->name);
    sink_fact(&sink, "host.name", "%s", mixture->name);
    sink_note(&sink, NOTE_BLIND_SPOT, "%s is made up.", mixture->name);
    sink_clock(&sink, (struct clock_sample){now_ns, REALTIME_NS, 40});
    for (int64_t i = 0; i < mixture->count; i++) {
        struct message message;
        message_reset(&message);
        message.origin = origin_of(mixture, i % FLOWS);
        if (message.origin.pid == 100)
            message.operation = (struct operation){.name = mixture->name, .status = mixture->name};
        message.start_ns = now_ns;
        message.bytes = message.reply_bytes = 64;
        message.outcome = OUTCOME_OK;
        message.link = LINK_TURN;
        bool shifted = message.origin.pid == 100 && i >= mixture->count / 2;
        bool is_late = add_stages(mixture, &message, shifted ? 3 : 1);
        writer_put(mixture->writer, &(struct record){.type = RECORD_MESSAGE, .message = &message},
                   is_late);
        /* The next begins whether or not this one has ended. */
        now_ns += random_between(&mixture->random, 200000, 400000);
    }
}

int main(int argc, char **argv)
{
    if (argc != 5)
        usage("COUNT LATE_PERCENT NAME FILE");
    struct mixture mixture = {.count = number_argument(argv[1]),
                              .late_percent = number_argument(argv[2]),
                              .name = argv[3],
                              .random = 1};
    struct error err;
    int code = writer_open(argv[4], &mixture.writer, &err);
    if (!code) {
        generate(&mixture);
        code = writer_close(mixture.writer, &err);
    }
    if (code)
        fprintf(stderr, "%s\n", err.text);
    return code != 0;
}

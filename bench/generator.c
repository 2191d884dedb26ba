/* Writes a recording of seeded round trips, and prints the start of each one that it delayed. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "store/writer.h"
#include "support.h"

struct scenario {
    const char *name;
    int64_t usual_ns, jitter_ns;   /* the jitter is the width of a bell-shaped spread */
    int64_t slow_percent, slow_ns; /* a second, harmless mode */
    int64_t delayed_percent, delay_ns;
    bool has_evidence;
    int64_t late_factor; /* of the second half of the run */
};

static const struct scenario scenarios[] = {
    {"modes", 9000, 2000, .slow_percent = 30, .slow_ns = 110000, .late_factor = 1},
    {"steady", 500000, 12000, .delayed_percent = 1, .delay_ns = 20000, .late_factor = 1},
    {"rise", 30000, 6000, .late_factor = 3},
    {"spiky", 12000, 3000, .delayed_percent = 1, .delay_ns = 50000, .has_evidence = true,
     .late_factor = 1},
};

/* The stages of a round trip between two whylates; `ns` is each one's percentage. */
static const struct stage shape[] = {
    {STAGE_TX_COPY, STAGE_TX_DRIVER, SIDE_LOCAL, 0, 12},
    {STAGE_NETWORK, STAGE_NETWORK, SIDE_NETWORK, STAGE_BOUNDED, 30},
    {STAGE_RX_IP, STAGE_RX_COPY, SIDE_PEER, 0, 22},
    {STAGE_APP, STAGE_APP, SIDE_PEER, 0, 2},
    {STAGE_TX_COPY, STAGE_TX_DRIVER, SIDE_PEER, 0, 12},
    {STAGE_RX_IP, STAGE_RX_COPY, SIDE_LOCAL, 0, 22},
};

static bool chance(uint64_t *random, int64_t percent)
{
    return random_between(random, 0, 99) < percent;
}

static void add_preemption(struct message *message, uint8_t stage, int64_t ns)
{
    int64_t end_ns = message_end(message);
    message_add_evidence(message, &(struct evidence){.cause = CAUSE_PREEMPTED,
                                                     .stage = stage,
                                                     .ns = ns,
                                                     .start_ns = end_ns - ns,
                                                     .end_ns = end_ns});
}

/* Returns whether it delayed the message. */
static bool add_stages(struct message *message, const struct scenario *scenario, int64_t factor,
                       uint64_t *random)
{
    int64_t base_ns =
        chance(random, scenario->slow_percent) ? scenario->slow_ns : scenario->usual_ns * factor;
    bool delayed = chance(random, scenario->delayed_percent);
    for (size_t i = 0; i < ARRAY_SIZE(shape); i++) {
        struct stage stage = shape[i];
        stage.ns = (base_ns + random_between(random, 0, scenario->jitter_ns)) * stage.ns / 100;
        bool holds_delay = delayed && i + 1 == ARRAY_SIZE(shape);
        stage.ns += holds_delay ? scenario->delay_ns : 0;
        uint8_t at = message_add_stage(message, stage);
        if (holds_delay && scenario->has_evidence)
            add_preemption(message, at, scenario->delay_ns);
    }
    return delayed;
}

static void generate(struct writer *writer, const struct scenario *scenario, int64_t count,
                     uint64_t random)
{
    static const struct origin origin = {
        .service = "127.0.0.1:8080",
        .flow = {{{127, 0, 0, 1}, 40000, 4}, {{127, 0, 0, 1}, 8080, 4}, TRANSPORT_TCP},
        .kind = KIND_ROUNDTRIP,
    };
    int64_t now_ns = SECOND;
    for (int64_t i = 0; i < count; i++) {
        struct message message;
        message_reset(&message);
        message.origin = origin;
        message.start_ns = now_ns;
        message.sequence = (uint64_t)i;
        message.bytes = message.reply_bytes = 64;
        message.outcome = OUTCOME_OK;
        message.link = LINK_EXACT;
        bool delayed =
            add_stages(&message, scenario, i < count / 2 ? 1 : scenario->late_factor, &random);
        writer_put(writer, &(struct record){.type = RECORD_MESSAGE, .message = &message}, delayed);
        if (delayed)
            printf("%" PRId64 "\n", now_ns);
        now_ns = message_end(&message) + random_between(&random, 100, 400);
    }
}

int main(int argc, char **argv)
{
    const struct scenario *scenario = NULL;
    for (size_t i = 0; argc == 5 && i < ARRAY_SIZE(scenarios); i++)
        if (strcmp(argv[1], scenarios[i].name) == 0)
            scenario = &scenarios[i];
    if (!scenario)
        usage("modes|steady|rise|spiky COUNT SEED FILE");

    struct error err;
    struct writer *writer;
    int code = writer_open(argv[4], &writer, &err);
    if (!code) {
        generate(writer, scenario, number_argument(argv[2]), (uint64_t)number_argument(argv[3]));
        code = writer_close(writer, &err);
    }
    if (code)
        fprintf(stderr, "%s\n", err.text);
    return code != 0;
}

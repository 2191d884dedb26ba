/* Writes a recording of seeded messages, with the traffic, spikes and noise that are asked for. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "store/writer.h"
#include "support.h"

enum traffic {
    BACK_TO_BACK,
    PACED,
    POISSON,
    BURSTS, /* of 50, on a schedule */
};

static int64_t seed, count = 10000, traffic, usual_ns = 20000, spacing_ns = 100000;
/* Random spikes: how many in a million, their size, and how often one brings on another. */
static int64_t spikes_ppm, spike_ns = 60000, varied, clump_percent;
/* Planted spikes; each period is longer by up to `drift_ns`, as after a sleep. */
static int64_t period_ns, drift_ns, every;
/* For how many messages the noise remembers itself, and a lasting change of one stage. */
static int64_t memory = 1, stage_at, shift_percent;

static const struct {
    const char *name;
    int64_t *value;
} settings[] = {
    {"seed", &seed},           {"count", &count},           {"traffic", &traffic},
    {"usual_ns", &usual_ns},   {"spacing_ns", &spacing_ns}, {"spikes_ppm", &spikes_ppm},
    {"spike_ns", &spike_ns},   {"varied", &varied},         {"clump_percent", &clump_percent},
    {"period_ns", &period_ns}, {"drift_ns", &drift_ns},     {"every", &every},
    {"memory", &memory},       {"stage", &stage_at},        {"shift_percent", &shift_percent},
};

/* `ns` is each one's percentage. */
static const struct stage shape[] = {
    {STAGE_TX_COPY, STAGE_TX_DRIVER, SIDE_LOCAL, 0, 20},
    {STAGE_NETWORK, STAGE_NETWORK, SIDE_NETWORK, 0, 45},
    {STAGE_APP, STAGE_APP, SIDE_PEER, 0, 10},
    {STAGE_RX_IP, STAGE_RX_COPY, SIDE_LOCAL, 0, 25},
};

struct series {
    uint64_t random;
    double wander[ARRAY_SIZE(shape)];
    int64_t due_ns, stall_ns;
    bool was_spike;
};

static double uniform(struct series *series)
{
    return (double)random_between(&series->random, 1, 1 << 24) / ((1 << 24) + 1);
}

/* Bell-shaped, with a standard deviation of 1. */
static double bell(struct series *series)
{
    double sum = 0;
    for (int i = 0; i < 3; i++)
        sum += uniform(series);
    return 2 * (sum - 1.5);
}

static void add_stages(struct series *series, struct message *message)
{
    double kept = 1 - 1 / (double)memory;
    for (size_t i = 0; i < ARRAY_SIZE(shape); i++) {
        series->wander[i] = kept * series->wander[i] + sqrt(1 - kept * kept) * bell(series);
        double factor = exp(0.06 * series->wander[i] + 0.06 * bell(series));
        if ((int64_t)i == stage_at)
            factor *= 1 + (double)shift_percent / 100;
        struct stage stage = shape[i];
        stage.ns = (int64_t)(factor * (double)(usual_ns * stage.ns) / 100);
        message_add_stage(message, stage);
    }
}

static int64_t delay_of(struct series *series, const struct message *message)
{
    int64_t ns = 0;
    bool clumps = series->was_spike && 100 * uniform(series) < (double)clump_percent;
    series->was_spike = clumps || 1e6 * uniform(series) < (double)spikes_ppm;
    if (series->was_spike)
        ns = varied ? (int64_t)((double)spike_ns * (0.5 - log(uniform(series)))) : spike_ns;
    if (every && message->sequence % (uint64_t)every == 0)
        ns += spike_ns;
    while (period_ns && series->stall_ns + spike_ns < message->start_ns)
        series->stall_ns += period_ns + random_between(&series->random, 0, drift_ns);
    if (period_ns && series->stall_ns < message_end(message))
        ns += spike_ns - max_i64(message->start_ns - series->stall_ns, 0);
    return ns;
}

static int64_t next_start(struct series *series, const struct message *last)
{
    if (traffic == PACED)
        series->due_ns += spacing_ns;
    else if (traffic == POISSON)
        series->due_ns -= (int64_t)((double)spacing_ns * log(uniform(series)));
    else if (traffic == BURSTS && last->sequence % 50 == 49)
        series->due_ns += 50 * spacing_ns;
    return max_i64(series->due_ns, message_end(last)) + random_between(&series->random, 20, 60);
}

static void generate(struct writer *writer)
{
    struct series series = {.random = (uint64_t)seed, .due_ns = SECOND, .stall_ns = SECOND};
    for (size_t i = 0; i < ARRAY_SIZE(shape); i++)
        series.wander[i] = bell(&series);
    for (int64_t i = 0, start_ns = SECOND; i < count; i++) {
        struct message message;
        message_reset(&message);
        message.origin.kind = KIND_ROUNDTRIP;
        message.origin.service = "series";
        message.start_ns = start_ns;
        message.sequence = (uint64_t)i;
        add_stages(&series, &message);
        int64_t delay_ns = delay_of(&series, &message);
        message.stages[message.stage_count - 1].ns += delay_ns;
        message.total_ns += delay_ns;
        writer_put(writer, &(struct record){.type = RECORD_MESSAGE, .message = &message}, false);
        start_ns = next_start(&series, &message);
    }
}

static bool take_setting(const char *word)
{
    for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
        size_t length = strlen(settings[i].name);
        if (strncmp(word, settings[i].name, length) == 0 && word[length] == '=') {
            *settings[i].value = number_argument(word + length + 1);
            return true;
        }
    }
    return false;
}

int main(int argc, char **argv)
{
    bool understood = argc >= 2;
    for (int i = 2; i < argc; i++)
        understood &= take_setting(argv[i]);
    if (!understood)
        usage("FILE [SETTING=NUMBER]...");

    struct error err;
    struct writer *writer;
    int code = writer_open(argv[1], &writer, &err);
    if (!code) {
        generate(writer);
        code = writer_close(writer, &err);
    }
    if (code)
        fprintf(stderr, "%s\n", err.text);
    return code != 0;
}

#include "model/own_stamps.h"

#define BIT(stamp) (1U << (stamp))
#define ON_NIC_CLOCK (BIT(OWN_HW) | BIT(OWN_TX_HW))
#define OUTBOUND (BIT(OWN_TX_APP) | BIT(OWN_TX_HW))

/* The stage that begins at each stamp, and the one that ends there. */
static const struct {
    uint8_t begins, ends;
} around[OWN_STAMP_COUNT] = {
    [OWN_SEND] = {STAGE_NETWORK, STAGE_UNKNOWN}, [OWN_HW] = {STAGE_RX_NIC, STAGE_NETWORK},
    [OWN_SW] = {STAGE_RX_IP, STAGE_RX_DRIVER},   [OWN_APP] = {STAGE_APP, STAGE_RX_COPY},
    [OWN_TX_APP] = {STAGE_TX_COPY, STAGE_APP},   [OWN_TX_HW] = {STAGE_UNKNOWN, STAGE_TX_NIC},
};

static bool agrees(const struct own_stamps *stamps, unsigned kept, int stamp)
{
    int64_t ns = stamps->ns[stamp];
    if (ns <= 0 || ns > TIME_MAX)
        return false;
    for (int other = 0; other < OWN_STAMP_COUNT; other++) {
        if (!(kept & BIT(other)))
            continue;
        int64_t apart = other < stamp ? ns - stamps->ns[other] : stamps->ns[other] - ns;
        if (apart < 0 || apart > DURATION_MAX)
            return false;
    }
    return true;
}

static unsigned usable_stamps(const struct own_stamps *stamps)
{
    static const int by_trust[] = {OWN_APP, OWN_TX_APP, OWN_SW, OWN_HW, OWN_TX_HW, OWN_SEND};
    unsigned kept = 0;
    for (size_t i = 0; i < ARRAY_SIZE(by_trust); i++)
        if (agrees(stamps, kept, by_trust[i]))
            kept |= BIT(by_trust[i]);
    return kept;
}

static struct stage stage_between(const struct own_stamps *stamps, int from, int to)
{
    struct stage stage = {.first = around[from].begins,
                          .last = around[to].ends,
                          .side = SIDE_LOCAL,
                          .ns = stamps->ns[to] - stamps->ns[from]};
    if (from == OWN_SEND) {
        /* `network` runs to this host's outermost stamp of arrival, whichever that is. */
        stage.last = to == OWN_SW ? STAGE_NETWORK : stage.last;
        stage.side = stage.last == STAGE_NETWORK ? SIDE_NETWORK : SIDE_UNKNOWN;
        stage.flags = stamps->sender_flags;
    } else if (!(BIT(from) & ON_NIC_CLOCK) != !(BIT(to) & ON_NIC_CLOCK)) {
        stage.flags = stamps->nic_flags;
    }
    return stage;
}

unsigned own_stamps_apply(const struct own_stamps *stamps, struct message *message)
{
    unsigned kept = usable_stamps(stamps);
    if ((kept & (kept - 1)) == 0)
        return 0;
    message->origin.kind = !(kept & OUTBOUND)   ? KIND_RECEIVED
                           : (kept & ~OUTBOUND) ? KIND_REACTED
                                                : KIND_SENT;
    int from = -1;
    for (int to = 0; to < OWN_STAMP_COUNT; to++) {
        if (!(kept & BIT(to)))
            continue;
        if (from < 0)
            message->start_ns = stamps->ns[to];
        else
            message_add_stage(message, stage_between(stamps, from, to));
        from = to;
    }
    return kept;
}

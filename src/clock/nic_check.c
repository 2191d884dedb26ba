#include "clock/nic_check.h"

#include <stdlib.h>

/* Even under interrupt moderation, some packet in a while passes the NIC faster than this. */
#define PROMPT_NS (2 * MILLISECOND)
#define CREDIT 256
/* The kernel's stamp has a small error of its own, from CLOCK_REALTIME's offset. */
#define SOFTWARE_ERROR_NS 200
#define EXPECTED_FOR_NS (5 * SECOND)

static enum stamp_fate examine(struct nic_check *check, const struct nic_map *map,
                               enum nic_direction direction, int64_t nic_ns, int64_t software_ns,
                               struct nic_time *time)
{
    if (nic_ns <= 0 || software_ns <= 0)
        return STAMP_MISSING;
    /* Messages that shared a packet repeat both stamps. */
    bool repeated = nic_ns == check->last_nic_ns;
    if (repeated && llabs(software_ns - check->last_software_ns) > MICROSECOND)
        return STAMP_FROZEN;
    if (!repeated) {
        check->last_nic_ns = nic_ns;
        check->last_software_ns = software_ns;
    }
    enum stamp_fate fate = nic_map_convert(map, nic_ns, software_ns, time);
    if (fate != STAMP_USED)
        return fate;

    int64_t lag_ns = direction == NIC_RX ? software_ns - time->ns : time->ns - software_ns;
    if (lag_ns < -(time->bound_ns + SOFTWARE_ERROR_NS))
        return STAMP_IMPLAUSIBLE;
    if (lag_ns < 0)
        time->ns = software_ns;
    /* Stamps that are all far from the kernel's have another rate or origin than their clock. */
    if (lag_ns <= PROMPT_NS + time->bound_ns)
        check->credit = CREDIT;
    if (check->credit == 0)
        return STAMP_IMPLAUSIBLE;
    check->credit--;
    return STAMP_USED;
}

enum stamp_fate nic_check_stamp(struct nic_check *check, const struct nic_map *map,
                                enum nic_direction direction, int64_t nic_ns, int64_t software_ns,
                                struct nic_time *time)
{
    enum stamp_fate fate = examine(check, map, direction, nic_ns, software_ns, time);
    check->fates[fate]++;
    if (fate == STAMP_USED) {
        check->used_at_ns = software_ns;
        check->worst_bound_ns = max_i64(check->worst_bound_ns, time->bound_ns);
    }
    return fate;
}

bool nic_check_expects(const struct nic_check *check, int64_t software_ns)
{
    return check->used_at_ns && software_ns - check->used_at_ns < EXPECTED_FOR_NS;
}

#include "model/policy.h"

#include "base/util.h"

static const char *const names[] = {
    [POLICY_RUNTIME] = "runtime", [POLICY_IRQA] = "irqa", [POLICY_ACCA] = "acca",
    [POLICY_PCSCHED] = "pcsched", [POLICY_FIFO] = "fifo", [POLICY_KERNEL] = "kernel",
};
_Static_assert(ARRAY_SIZE(names) == POLICY_COUNT, "a policy has no name");

const char *policy_name(enum policy policy)
{
    return names[policy];
}

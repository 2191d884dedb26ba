/* What the uprobe programs and their loader share. */
#pragma once

#include <stdint.h>

/* Each thing being timed has two programs of its own, as old kernels cannot say which probe fired.
 */
#define UPROBE_SLOTS 15
/* Its probe is at the start of a C++ method, and tells the class of the object. */
#define UPROBE_CLASS_SLOT 10

struct uprobe_config {
    uint64_t namespace_device, namespace_inode; /* of our pid namespace; 0 for the initial one */
};

struct uprobe_hit {
    uint64_t time_ns, stack_pointer;
    uint64_t class_distance; /* from the probe to the object's virtual table */
    uint32_t pid, tid;
    uint32_t losses; /* hits so far that were not logged */
    uint8_t slot, is_end;
};

/* Finds the places of runtimes/pauses.h in a file of code. */
#pragma once

#include "runtimes/pauses.h"
#include "sources/phase/sites.h"

/* The user's probes take the first slots, and the kinds of pause those after them. */
#define PAUSE_SLOT(kind) ((uint8_t)(PROBE_SPECS_MAX + (kind)))

/* Zero-initialise. */
struct pause_sites {
    const char *if_absent; /* set if it is a runtime whose pauses cannot be seen */
    struct buffer operations;
};

/* Appends a struct site for each. */
void pause_sites_find(struct pause_sites *found, int fd, struct buffer *sites);
void pause_sites_free(struct pause_sites *found);
/* For a hit of PAUSE_HOTSPOT_OPERATION; as hotspot_label() takes it. */
const char *pause_sites_operation(const struct pause_sites *found, const struct uprobe_hit *hit);

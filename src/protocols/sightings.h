/* Counts how often things are seen, in fixed memory. It forgets the rare, and holds only hashes. */
#pragma once

#include "base/util.h"

#define SIGHTING_SETS 4096
#define SIGHTING_WAYS 4

struct sighting {
    uint64_t key;
    uint32_t count; /* never more than the truth */
    /* The caller's own. Zero for what is new, or was forgotten. */
    uint16_t quiet;
    uint8_t variety, flags;
};

/* Zero-initialise. */
struct sightings {
    struct sighting sets[SIGHTING_SETS][SIGHTING_WAYS];
};

/* A key for `text`, as part of whatever has the key `within`. */
uint64_t sighting_key(uint64_t within, const char *text, size_t length);
/* Counts it if it is remembered. NULL if not. */
struct sighting *sightings_find(struct sightings *sightings, uint64_t key);
/* Counts it, and makes room if need be, but not by forgetting `spared`, which may be NULL. */
struct sighting *sightings_add(struct sightings *sightings, uint64_t key,
                               const struct sighting *spared);

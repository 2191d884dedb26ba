#include "protocols/sightings.h"

#include <string.h>

static uint64_t mix(uint64_t key, uint64_t word)
{
    key = (key ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return key ^ key >> 32;
}

uint64_t sighting_key(uint64_t within, const char *text, size_t length)
{
    uint64_t key = mix(within, length), word;
    for (; length >= sizeof(word); text += sizeof(word), length -= sizeof(word)) {
        memcpy(&word, text, sizeof(word));
        key = mix(key, word);
    }
    for (word = 1; length; length--)
        word = word << 8 | (uint8_t)*text++;
    return mix(mix(key, word), 0);
}

struct sighting *sightings_find(struct sightings *sightings, uint64_t key)
{
    struct sighting *set = sightings->sets[key % SIGHTING_SETS];
    for (size_t i = 0; i < SIGHTING_WAYS; i++) {
        if (set[i].key == key) {
            set[i].count += set[i].count < UINT32_MAX;
            return &set[i];
        }
    }
    return NULL;
}

struct sighting *sightings_add(struct sightings *sightings, uint64_t key,
                               const struct sighting *spared)
{
    struct sighting *rarest = sightings_find(sightings, key);
    if (rarest)
        return rarest;
    struct sighting *set = sightings->sets[key % SIGHTING_SETS];
    rarest = set == spared ? set + 1 : set;
    for (size_t i = 0; i < SIGHTING_WAYS; i++) {
        if (&set[i] != spared && set[i].count < rarest->count)
            rarest = &set[i];
    }
    /* The others age, so that what was busy long ago does not stay for ever. */
    for (size_t i = 0; rarest->key && i < SIGHTING_WAYS; i++)
        set[i].count -= set[i].count / 16;
    *rarest = (struct sighting){.key = key, .count = 1};
    return rarest;
}

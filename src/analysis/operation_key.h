/* Tells operations apart by a hash of their names, since a recording's names may not last. */
#pragma once

#include "model/operation.h"

#define KEYS_CACHED 1024

/* Zero-initialise. */
struct operation_keys {
    struct cached_key {
        const char *name;
        uint64_t key;
    } by_address[KEYS_CACHED];
};

/* 0 for NULL, and only then. */
static inline uint64_t operation_key(const char *name)
{
    uint64_t key = UINT64_C(0xcbf29ce484222325); /* FNV-1a */
    for (size_t i = 0; name && name[i] && i < OPERATION_SIZE - 1; i++)
        key = (key ^ (uint8_t)name[i]) * UINT64_C(0x100000001b3);
    return name ? key | UINT64_C(1) << 63 : 0;
}

static inline uint64_t operation_key_cached(struct operation_keys *keys, const char *name)
{
    struct cached_key *cached = &keys->by_address[hash_u64((uintptr_t)name) % KEYS_CACHED];
    if (cached->name != name)
        *cached = (struct cached_key){name, operation_key(name)};
    return cached->key;
}

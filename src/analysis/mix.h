/*
 * Each operation's share of a service's recent messages, and the norms of those that are common:
 * a tenth or more. The others are judged by their service's.
 */
#pragma once

#include "analysis/norms.h"

/* An operation with over one message in this many is sure of a place. */
#define MIX_PLACES 32
#define MIX_SET_UPS 4

struct mix_entry {
    uint32_t count;   /* of recent messages */
    uint32_t claim;   /* to its place; 0 for an unused one */
    uint64_t first;   /* how many messages the service had had before it came */
    int64_t first_ns; /* and when that was */
    bool is_common, is_new;
    struct norms *norms; /* NULL while it is rare, or is nearly all of the traffic */
};

/* Zero-initialise. */
struct mix {
    uint64_t messages;
    uint32_t recent;
    bool has_incident;  /* by the last message of an operation with a settled baseline */
    uint8_t places[64]; /* where a key was last found, by its low bits */
    uint64_t keys[MIX_PLACES], set_up_keys[MIX_SET_UPS];
    struct mix_entry entries[MIX_PLACES];
    struct norms *set_ups[MIX_SET_UPS];
};

/* Leaves it as zeros. */
void mix_forget(struct mix *mix, struct learning *learning);
/* Counts a message, whose key may be 0. `service` are its service's norms. May return NULL. */
struct mix_entry *mix_count(struct mix *mix, uint64_t key, int64_t start_ns, struct norms *service,
                            struct learning *learning);
/* NULL if it has no place. */
struct mix_entry *mix_find(struct mix *mix, uint64_t key);
/* Whether the operation has just appeared, and may yet prove common. `entry` may be NULL. */
bool mix_is_on_trial(const struct mix *mix, const struct mix_entry *entry, int64_t now_ns);
/* The norms to judge it by, or NULL for its service's. `entry` may be NULL. */
struct norms *mix_own_norms(const struct mix_entry *entry);
/* Those of one kind of handshake or login, however rare. NULL if there is no room. */
struct norms *mix_set_up_norms(struct mix *mix, uint64_t key, struct learning *learning);
/* A look ahead that changes nothing, for a message of that operation. */
bool mix_may_be_spike(struct mix *mix, uint64_t key, const struct norms *service,
                      const struct rule *rule, const struct message *message);

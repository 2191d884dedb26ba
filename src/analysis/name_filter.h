/* Picks messages by their operation's name, and says what a name that picked none might mean. */
#pragma once

#include "model/record.h"

#define NAME_CHOICES_MAX 32

/* Case is ignored, and a name that ends in "..." or "…" stands for any that begins so. */
struct name_choices {
    size_t count;
    struct name_choice {
        const char *text;
        bool ignores; /* or else it is wanted */
    } each[NAME_CHOICES_MAX];
};

/* Zero-initialise. */
struct name_filter {
    bool has_seen_any;
    struct name_search {
        bool has_matched;
        size_t distance;
        char nearest[OPERATION_SIZE];
    } searches[NAME_CHOICES_MAX];
    struct known_name {
        uint64_t key;
        bool passes;
    } known[256];
};

/* `key` is the name's, from operation_key(). */
bool name_filter_passes(struct name_filter *filter, const struct name_choices *choices,
                        const char *name, uint64_t key);
/* Warns of each choice that matched nothing. Returns whether one of those was wanted. */
bool name_filter_warn(const struct name_filter *filter, const struct name_choices *choices,
                      const struct sink *sink);

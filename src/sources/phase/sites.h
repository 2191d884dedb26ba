/* Finds the places in a file that a probe spec names, or the names that come close. */
#pragma once

#include "kernel/uprobes.h"
#include "proc/catalog.h"
#include "sources/phase/probe_spec.h"

#define NEAR_MATCHES_MAX 5

/*
 * Appends a struct site for each. Finding none is no failure; a function that is there and cannot
 * be timed is one.
 */
int sites_find(const struct catalog *catalog, const struct probe_spec *spec, uint8_t slot,
               struct buffer *sites, struct error *err);

/* For a marker, or with no provider for the start of a function. False if there is none. */
bool sites_add(const struct catalog *catalog, const char *provider, const char *name,
               enum site_role role, uint8_t slot, struct buffer *sites);

/* Zero-initialise. The nearest come first. */
struct near_matches {
    size_t count;
    struct near_match {
        size_t distance;
        char name[96];
    } each[NEAR_MATCHES_MAX];
};

void near_matches_add(struct near_matches *near, const struct catalog *catalog,
                      const struct probe_spec *spec);

/*
 * The names that a JIT compiler gives its code in /tmp/perf-PID.map, a line each: "START SIZE
 * name", in hex. Later lines replace those that they overlap. The process controls the file.
 */
#pragma once

#include "proc/jit_names.h"

struct perf_map;

/* NULL if memory ran out. The file need not be there yet. */
struct perf_map *perf_map_new(uint32_t pid);
void perf_map_free(struct perf_map *map);
/* Opens the file if it is there now, so that it outlives its container. */
void perf_map_find(struct perf_map *map);
/* Of the code that lay at the address then. False if there is none, or if that is in doubt. */
bool perf_map_name(struct perf_map *map, uint64_t address, int64_t time_ns, struct jit_name *name);

size_t perf_map_bytes(const struct perf_map *map);
/* Gives that memory back, until the next question. */
void perf_map_unload(struct perf_map *map);

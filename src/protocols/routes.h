/* Makes a route of a path, with * for each segment that may be someone's data. */
#pragma once

#include "protocols/parser.h"
#include "protocols/sightings.h"

/*
 * Writes at most `room` bytes, with no final zero, and returns how many. It learns from each call
 * which of a service's segments are values.
 */
size_t route_write(struct sightings *seen, const char *service, const struct frame *frame,
                   char *route, size_t room);

/* Sends each message on after those that its evidence refers to. */
#pragma once

#include "model/record.h"
#include "requests/request.h"

/* NULL when memory runs out. */
struct references *references_new(const struct sink *sink);
/* What still waits is dropped. */
void references_free(struct references *references);

/* Notes that evidence will refer to the request, and returns the serial for that; 0 for none. */
uint64_t references_add(struct references *references, struct request_ref request);
bool references_include(const struct references *references, uint64_t serial);
/* Sends on the message of the request with that serial, now or when its turn comes. */
void references_send(struct references *references, uint64_t serial, struct message *message);
/* Sends on those that need wait no longer; with INT64_MAX, all. */
void references_advance(struct references *references, int64_t now_ns);

/* The bytes that the kernel copied, from their events until their call or packet is dealt with. */
#pragma once

#include "kernel/payload_abi.h"
#include "kernel/tls_abi.h"
#include "requests/matcher.h"

struct payloads;

/* NULL when memory runs out. */
struct payloads *payloads_new(void);
void payloads_free(struct payloads *payloads);
void payloads_add(struct payloads *payloads, const struct trace_payload *piece);

/* These have a size of 0 for none, and last until the next event. */
struct seen_bytes payloads_of_call(struct payloads *payloads, const struct trace_call *call);
struct seen_bytes payloads_of_packet(struct payloads *payloads, const struct trace_packet *packet);
struct seen_bytes payloads_of_tls(struct payloads *payloads, const struct trace_tls *event);

/* Keeps a datagram's bytes until many later ones have come. Returns a ticket, or 0 for none. */
uint32_t payloads_keep(struct payloads *payloads, struct seen_bytes seen);
struct seen_bytes payloads_kept(const struct payloads *payloads, uint32_t ticket);

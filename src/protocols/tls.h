/*
 * TLS, as far as it is in the clear. Each round trip of a handshake is an operation of its own.
 * What follows is left to turns, unless the handshake shows that it is HTTP/2.
 */
#pragma once

#include "protocols/parser.h"

/* Whether an encrypted alert, such as a goodbye, takes so many bytes under some AEAD cipher. */
bool tls_is_alert_size(uint64_t bytes);

extern const struct parser tls_parser;

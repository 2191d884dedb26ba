/* The parsers of HTTP/1.0 and 1.1, and of HTTP/2 with gRPC. */
#pragma once

#include "protocols/parser.h"

extern const struct parser http1_parser, http2_parser;

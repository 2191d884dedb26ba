/* DNS over UDP and TCP. An operation is the type that was asked for, and never the name. */
#pragma once

#include "protocols/parser.h"

extern const struct parser dns_parser;

/* memcached's text protocol, with its meta commands, and its binary protocol. */
#pragma once

#include "protocols/parser.h"

extern const struct parser memcached_parser, memcached_binary_parser;

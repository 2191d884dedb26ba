/* Redis's RESP2 and RESP3. An operation is a command's name, with its subcommand. */
#pragma once

#include "protocols/parser.h"

extern const struct parser redis_parser;

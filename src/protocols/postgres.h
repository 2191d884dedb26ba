/* PostgreSQL's frontend and backend protocol, version 3. */
#pragma once

#include "protocols/parser.h"

extern const struct parser postgres_parser;

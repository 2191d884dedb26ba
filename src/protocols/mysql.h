/* The client and server protocol of MySQL and MariaDB, since 4.1. */
#pragma once

#include "protocols/parser.h"

extern const struct parser mysql_parser;

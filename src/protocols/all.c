#include "protocols/parser.h"
#include "protocols/redis.h"
#include "protocols/tls.h"

const struct parser *const all_parsers[] = {
    &redis_parser,
    &tls_parser,
    NULL,
};

#include "protocols/parser.h"
#include "protocols/redis.h"

const struct parser *const all_parsers[] = {
    &redis_parser,
    NULL,
};

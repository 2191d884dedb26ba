#include "protocols/parser.h"

const struct parser *const all_parsers[] = {
    NULL,
};

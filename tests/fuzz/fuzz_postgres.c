/* Input: see protocol.h. */
#include "protocol.h"

FUZZ_PROTOCOL("\0\0\0\x10\0\3\0\0user\0u\0\0")

/* Input: see protocol.h. */
#include "protocol.h"

FUZZ_PROTOCOL("\0\x13\0\7\1\0\0\1\0\0\0\0\0\0\1a\0\0\1\0\1")

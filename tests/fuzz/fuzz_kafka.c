/* Input: see protocol.h. */
#include "protocol.h"

FUZZ_PROTOCOL("\0\0\0\x0d\0\x12\0\0\0\0\0\1\0\3app")

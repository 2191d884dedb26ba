/* Input: see protocol.h. */
#include "protocol.h"

FUZZ_PROTOCOL("\x16\3\1\0\6\1\0\0\2\3\3")

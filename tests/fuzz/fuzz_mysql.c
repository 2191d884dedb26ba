/* Input: see protocol.h. */
#include "protocol.h"

FUZZ_PROTOCOL("\x09\0\0\0\3SELECT 1")

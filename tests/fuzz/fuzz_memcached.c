/* Input: see protocol.h. */
#include "protocol.h"

FUZZ_PROTOCOL("get k\r\n")

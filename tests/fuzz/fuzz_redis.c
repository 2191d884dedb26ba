/* Input: see protocol.h. */
#include "protocol.h"

FUZZ_PROTOCOL("*1\r\n$4\r\nPING\r\n")

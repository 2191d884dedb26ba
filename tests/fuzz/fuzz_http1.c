/* Input: see protocol.h. */
#include "protocol.h"

FUZZ_PROTOCOL("GET / HTTP/1.1\r\n\r\n")

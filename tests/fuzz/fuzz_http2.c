/* Input: see protocol.h. */
#include "protocol.h"

FUZZ_PROTOCOL("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")

/* Echoes the socket on its standard input. A request's first byte says what is to be slow. */
#include <fcntl.h>
#include <unistd.h>

#include "user.h"

#define SLOW_NS (10 * MS)

static void handle(char order)
{
    WHYLATE_SCOPE(whylate_phase_get("handle"));
    {
        WHYLATE_SCOPE(whylate_phase_get("decode"));
        spin(50 * US);
    }
    {
        WHYLATE_SCOPE(whylate_phase_get("match"));
        spin(order == 'w' ? SLOW_NS : US);
    }
    if (order == 's') {
        WHYLATE_SCOPE(whylate_phase_get("flush"));
        nap(SLOW_NS);
    } else if (order == 'g') {
        WHYLATE_SCOPE(whylate_phase_get_as("sweep", WHYLATE_GC));
        nap(SLOW_NS);
    }
}

int main(void)
{
    char request[64];
    uint64_t id = 0;
    CHECK(fcntl(STDIN_FILENO, F_SETFL, 0) == 0);
    for (ssize_t size; (size = read(STDIN_FILENO, request, sizeof(request))) > 0;) {
        whylate_link(whylate_phase_get("orders"), WHYLATE_REQUEST_READ, ++id);
        handle(request[0]);
        whylate_link(whylate_phase_get("orders"), WHYLATE_REPLY_SENT, id);
        CHECK(write(STDIN_FILENO, request, (size_t)size) == size);
    }
    return 0;
}

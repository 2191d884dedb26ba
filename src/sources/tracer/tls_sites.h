/* Where the probes of --tls go in a file: in OpenSSL and its forks, or in Go's crypto/tls. */
#pragma once

#include "base/buffer.h"

struct tls_site {
    uint64_t offset;
    const char *program;
    bool ties; /* it makes connections rely on the others, so it is placed after them */
};

/* Appends a struct tls_site for each. False if the file has such code, but it cannot be probed. */
bool tls_sites_find(int fd, struct buffer *sites);

#include "cli/host.h"

#include <string.h>

#include "base/units.h"

int split_host(const struct arguments *arguments, const char **host, char storage[HOST_SIZE],
               int64_t *given_port)
{
    const char *text = *host, *close = text[0] == '[' ? strchr(text, ']') : NULL;
    const char *colon = strchr(close ? close : text, ':');
    if (!close && colon != strrchr(text, ':'))
        colon = NULL; /* a bare IPv6 address */
    const char *start = close ? text + 1 : text;
    const char *end = close ? close : colon ? colon : text + strlen(text);
    bool stray = strchr(text, '/') || (text[0] == '[' && (!close || (close[1] && close[1] != ':')));
    if (stray || end == start || (size_t)(end - start) >= HOST_SIZE)
        return usage_error(arguments, "'%s' is not a host name or address", text);
    memcpy(storage, start, (size_t)(end - start));
    storage[end - start] = '\0';
    *host = storage;
    if (!colon)
        return KEEP_GOING;
    int64_t port = 0;
    struct error err;
    if (parse_count(colon + 1, &port, &err) != 0 || port < 1 || port > UINT16_MAX)
        return usage_error(arguments, "'%s' does not end in a port from 1 to 65535", text);
    if (*given_port && *given_port != port)
        return usage_error(arguments, "the port is given twice: in '%s' and by -p", text);
    *given_port = port;
    return KEEP_GOING;
}

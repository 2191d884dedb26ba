#include "cli/endpoints.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sockets.h"

/* 0 if it is none. */
static uint16_t parse_port(const char *text)
{
    unsigned long long value = text[strspn(text, "0123456789")] ? 0 : strtoull(text, NULL, 10);
    return value <= UINT16_MAX ? (uint16_t)value : 0;
}

static bool parse_address(const char *text, struct endpoint *end)
{
    end->ip_version = inet_pton(AF_INET, text, end->address) == 1    ? 4
                      : inet_pton(AF_INET6, text, end->address) == 1 ? 6
                                                                     : 0;
    return end->ip_version != 0;
}

bool parse_endpoint(const char *given, struct endpoint *end)
{
    char text[64];
    *end = (struct endpoint){0};
    if (snprintf(text, sizeof(text), "%s", given) >= (int)sizeof(text))
        return false;
    if (parse_address(text, end))
        return true;
    char *bracket = text[0] == '[' ? strchr(text, ']') : NULL;
    char *colon = strrchr(bracket ? bracket : text, ':');
    if (bracket && bracket[1] && colon != bracket + 1)
        return false;
    if (bracket)
        *bracket = '\0';
    if (bracket && !colon)
        return parse_address(text + 1, end);
    if (colon)
        *colon = '\0';
    end->port = parse_port(colon ? colon + 1 : text);
    return end->port && (!colon || colon == text || parse_address(text + (bracket != NULL), end));
}

int option_endpoint(const char *text, void *end, struct error *err)
{
    if (parse_endpoint(text, end) && ((struct endpoint *)end)->port)
        return 0;
    return fail(
        err, -EINVAL,
        "'%s' is not an address and port; write it like 239.1.1.1:5000, [::1]:5000 or :5000", text);
}

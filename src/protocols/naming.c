#include "protocols/naming.h"

#include <stdio.h>
#include <stdlib.h>

struct naming {
    struct names *names;
};

struct naming *naming_new(struct names *names)
{
    struct naming *naming = malloc(sizeof(*naming));
    if (naming)
        naming->names = names;
    return naming;
}

void naming_free(struct naming *naming)
{
    free(naming);
}

static const char *keep(struct naming *naming, struct frame_text text)
{
    char name[OPERATION_SIZE];
    snprintf(name, sizeof(name), "%.*s", (int)text.length, text.start);
    return names_keep(naming->names, name);
}

const char *naming_operation(struct naming *naming, const char *service, const struct frame *frame)
{
    (void)service;
    return keep(naming, frame->name);
}

const char *naming_status(struct naming *naming, struct frame_text status)
{
    return keep(naming, status);
}

#include "proc/go_names.h"

#include <stdio.h>
#include <string.h>

static bool is_among(const char *words, const char *word, size_t length)
{
    for (const char *at = words; *at; at += strcspn(at, " ") + 1)
        if (strncmp(at, word, length) == 0 && at[length] == ' ')
            return true;
    return false;
}

bool go_is_standard(const char *name)
{
    static const char roots[] =
        "archive bufio bytes cmp compress container context crypto database debug embed encoding "
        "errors expvar flag fmt go hash html image index internal io iter log maps math mime net "
        "os path plugin reflect regexp runtime slices sort strconv strings sync syscall testing "
        "text time type unicode unique vendor weak ";
    size_t length = strcspn(name, "/.:"), first = strcspn(name, "/[(");
    /* Some of the runtime's assembly is in no package, and "go.uber.org/zap" is not in "go". */
    return !name[length] ||
           ((name[first] != '/' || first == length) && is_among(roots, name, length));
}

bool go_is_idle(const char *name)
{
    return is_among("runtime.findRunnable runtime.findrunnable runtime.stopm runtime.sysmon "
                    "runtime.stoplockedm runtime.templateThread runtime.schedule runtime.mcall "
                    "runtime.nanotime1 ",
                    name, strlen(name));
}

void go_write_name(const char *name, char *text, size_t capacity)
{
    const char *slash = strlen(name) >= capacity ? memrchr(name, '/', strcspn(name, "[(")) : NULL;
    snprintf(text, capacity, "%s", slash ? slash + 1 : name);
}

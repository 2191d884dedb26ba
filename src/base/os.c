/* The parts of os.h that are the same on every system. */
#include "base/os.h"

#include <stdlib.h>

bool cpu_list_has(const struct cpu_list *list, int cpu)
{
    for (int i = 0; i < list->count; i++)
        if (list->cpus[i] == cpu)
            return true;
    return false;
}

int cpu_list_pick(const struct cpu_list *list, size_t thread)
{
    return list->count ? list->cpus[thread % (size_t)list->count] : -1;
}

struct label cpu_list_name(const struct cpu_list *list)
{
    struct label label = {""};
    size_t length = 0;
    for (int i = 0; i < list->count && length < sizeof(label.text); i++)
        length += (size_t)snprintf(label.text + length, sizeof(label.text) - length, "%s%u",
                                   i ? "," : "", list->cpus[i]);
    return label;
}

static long read_cpu_number(const char **at)
{
    if (**at < '0' || **at > '9')
        return -1;
    char *end;
    long cpu = strtol(*at, &end, 10);
    *at = end;
    return cpu;
}

int cpu_list_parse(const char *text, struct cpu_list *list, struct error *err)
{
    list->count = 0;
    for (const char *at = text;; at++) {
        long first = read_cpu_number(&at), last = first;
        if (*at == '-') {
            at++;
            last = read_cpu_number(&at);
        }
        if (first < 0 || last < first || (*at != ',' && *at != '\0'))
            return fail(err, -EINVAL, "'%s' is not a CPU list; write it like 3 or 0,2-5", text);
        for (long cpu = first; cpu <= last; cpu++) {
            if (cpu >= CPUS_MAX || !os_cpu_usable((int)cpu))
                return fail(err, -EINVAL,
                            "CPU %ld does not exist or is closed to this process; " CPU_LISTER
                            " lists them",
                            cpu);
            if (!cpu_list_has(list, (int)cpu))
                list->cpus[list->count++] = (uint16_t)cpu;
        }
        if (*at == '\0')
            return 0;
    }
}

void *alloc_touched(size_t size)
{
    uint8_t *memory = calloc(1, size);
    if (!memory)
        return NULL;
    volatile uint8_t *pages = memory;
    for (size_t at = 0; at < size; at += 4096)
        pages[at] = 0;
    pages[size - 1] = 0;
    return memory;
}

bool os_wants_colour(FILE *stream)
{
    const char *refusal = getenv("NO_COLOR");
    return os_is_terminal(stream) && !(refusal && *refusal);
}

#include "proc/process_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "proc/procfs.h"

/* process_vm_readv() would wait for a page that the process serves itself, with userfaultfd. */
static bool read_file(const struct process_memory *memory, uint64_t address, void *out, size_t size)
{
    return pread(memory->fd, out, size, (off_t)address) == (ssize_t)size;
}

struct process_memory memory_open(uint32_t pid)
{
    int fd = open(process_path(pid, "mem").text, O_RDONLY | O_CLOEXEC);
    return (struct process_memory){.read = read_file,
                                   .fd = fd,
                                   .is_forbidden = fd < 0 && (errno == EACCES || errno == EPERM),
                                   .reads_left = MEMORY_READS_MAX};
}

void memory_close(struct process_memory *memory)
{
    if (memory->fd >= 0)
        close(memory->fd);
    memory->fd = -1;
}

/* While it lives, reading an address that is not mapped is an error instead. */
bool memory_is_gone(const struct process_memory *memory)
{
    char byte;
    return pread(memory->fd, &byte, 1, 0) == 0;
}

bool memory_read(struct process_memory *memory, uint64_t address, void *out, size_t size)
{
    bool may_read = address && memory->reads_left;
    memory->reads_left -= may_read;
    if (may_read && memory->read(memory, address, out, size))
        return true;
    memset(out, 0, size);
    return false;
}

uint64_t memory_word(struct process_memory *memory, uint64_t address)
{
    uint64_t word;
    memory_read(memory, address, &word, sizeof(word));
    return word;
}

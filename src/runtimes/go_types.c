/* The formats are those of internal/abi/type.go in Go's source. */
#include "runtimes/go_types.h"

#include <string.h>

/* Offsets in the description of a type. */
#define TYPE_KIND 23
#define TYPE_NAME 40
#define POINTER_TARGET 48
#define STRUCT_FIELDS 56
#define KIND_MASK 31
#define KIND_STRUCT 25
/* A field is three words: its name, its type and its offset. */
#define FIELD_BYTES 24
#define FIELDS_MAX 256
#define WORD sizeof(uint64_t)

struct types {
    struct cursor bytes;
    uint64_t address;
    bool has_failed;
};

struct field {
    uint64_t type; /* 0 if there is no such field */
    uint16_t offset;
};

static uint64_t number_at(const struct types *types, uint64_t address, size_t size)
{
    return go_number(types->bytes, address - types->address, size);
}

/* A name is a byte of flags, its length as a varint, and its text. */
static bool is_named(const struct types *types, uint64_t address, const char *name)
{
    struct cursor at = types->bytes;
    cursor_take(&at, address - types->address);
    cursor_take(&at, 1);
    size_t length = strlen(name);
    return cursor_varint(&at) == length && !at.failed && cursor_left(&at) >= length &&
           memcmp(at.at, name, length) == 0;
}

/* A type shares its name with its pointer's, so that starts with a star. */
static uint64_t find_struct(const struct types *types, const char *name)
{
    for (uint64_t at = 0; at < cursor_left(&types->bytes); at += WORD)
        if ((go_number(types->bytes, at + TYPE_KIND, 1) & KIND_MASK) == KIND_STRUCT &&
            is_named(types, types->address + go_number(types->bytes, at + TYPE_NAME, 4), name))
            return types->address + at;
    return 0;
}

static struct field find_field(const struct types *types, uint64_t type, const char *name)
{
    uint64_t at = number_at(types, type + STRUCT_FIELDS, WORD);
    uint64_t count = number_at(types, type + STRUCT_FIELDS + WORD, WORD);
    for (size_t i = 0; i < count && i < FIELDS_MAX; i++, at += FIELD_BYTES) {
        uint64_t offset = number_at(types, at + 2 * WORD, WORD);
        if (is_named(types, number_at(types, at, WORD), name) && offset <= INT16_MAX)
            return (struct field){number_at(types, at + WORD, WORD), (uint16_t)offset};
    }
    return (struct field){0};
}

static struct field need(struct types *types, uint64_t type, const char *name)
{
    struct field field = find_field(types, type, name);
    types->has_failed |= !field.type;
    return field;
}

/* The BPF programs read neighbours together, so some must lie at fixed distances. */
static void expect(struct types *types, uint64_t type, const char *name, unsigned offset)
{
    uint16_t found = need(types, type, name).offset;
    types->has_failed |= found != offset;
}

static void read_goroutine(struct types *types, struct go_offsets *offsets)
{
    uint64_t g = find_struct(types, "*runtime.g");
    expect(types, g, "stack", 0);
    expect(types, g, "stackguard0", 2 * WORD);
    offsets->g_thread = need(types, g, "m").offset;
    struct field saved = need(types, g, "sched");
    offsets->g_saved = saved.offset;
    expect(types, saved.type, "sp", 0);
    expect(types, saved.type, "pc", WORD);
    offsets->g_saved_frame_pointer = saved.offset + need(types, saved.type, "bp").offset;
    offsets->g_status = need(types, g, "atomicstatus").offset;
    expect(types, g, "goid", offsets->g_status + WORD);
    offsets->g_stops = need(types, g, "trackingSeq").offset;
    offsets->g_parent = find_field(types, g, "parentGoid").offset;
    if ((offsets->sleep_end = find_field(types, g, "sleepWhen").offset) != 0)
        return;
    struct field timer = need(types, g, "timer");
    uint64_t target = number_at(types, timer.type + POINTER_TARGET, WORD);
    offsets->sleep_end = find_field(types, target, "nextwhen").offset;
    offsets->g_timer = offsets->sleep_end ? timer.offset : 0;
}

static void read_thread(struct types *types, struct go_offsets *offsets)
{
    uint64_t m = find_struct(types, "*runtime.m");
    expect(types, m, "g0", 0);
    offsets->m_goroutine = need(types, m, "curg").offset;
    offsets->m_permit = need(types, m, "p").offset;
    types->has_failed |= offsets->m_permit != offsets->m_goroutine + 2 * WORD &&
                         offsets->m_permit != offsets->m_goroutine + 3 * WORD;
    expect(types, m, "oldp", offsets->m_permit + 2 * WORD);
    offsets->m_vdso = need(types, m, "vdsoSP").offset;
    expect(types, m, "vdsoPC", offsets->m_vdso + WORD);
}

static void read_permit(struct types *types, struct go_offsets *offsets)
{
    uint64_t p = find_struct(types, "*runtime.p");
    expect(types, p, "id", 0);
    expect(types, p, "status", 4);
    expect(types, p, "schedtick", 2 * WORD);
    offsets->p_ids = need(types, p, "goidcache").offset;
    expect(types, p, "goidcacheend", offsets->p_ids + WORD);
    expect(types, p, "runqtail", offsets->p_ids + 2 * WORD + 4);
    expect(types, p, "runq", offsets->p_ids + 3 * WORD);
    offsets->p_next = (uint16_t)(offsets->p_ids + (3 + GO_QUEUE_SIZE) * WORD);
    expect(types, p, "runnext", offsets->p_next);
    offsets->p_mark_mode = need(types, p, "gcMarkWorkerMode").offset;
}

bool go_find_offsets(struct elf_file *file, struct go_offsets *offsets)
{
    struct go_module module;
    if (!go_module_find(file, &module))
        return false;
    struct types types = {go_read_pointers(file, &module, module.types), module.types.address,
                          false};
    *offsets = (struct go_offsets){0};
    read_goroutine(&types, offsets);
    read_thread(&types, offsets);
    read_permit(&types, offsets);
    return !types.has_failed;
}

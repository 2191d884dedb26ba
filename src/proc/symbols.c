#include "proc/symbols.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/names.h"
#include "model/frames.h"
#include "proc/debug_files.h"
#include "proc/demangle.h"
#include "proc/elf_image.h"
#include "proc/go_names.h"
#include "proc/maps.h"
#include "proc/perf_map.h"

#define PROCESSES_MAX 128
#define IMAGES_MAX 64
#define IMAGE_BYTES_MAX (128 * MIB)
#define FRAMES_CACHED 2048
#define FRAMES_WALKED 128
#define PERF_MAP_BYTES_MAX (64 * MIB)
#define INLINED_MAX 16

#ifdef __aarch64__
#define CODE_ADDRESS_MASK ((UINT64_C(1) << 48) - 1) /* the rest is a pointer's signature */
#else
#define CODE_ADDRESS_MASK UINT64_MAX
#endif

struct frame {
    uint64_t image_serial, file_offset;
    struct frame_rule rule;
    bool has_symbol, is_exported, in_libc, in_vdso;
    uint64_t function;
    char name[FRAME_NAME_MAX];
    uint64_t go_address; /* as in struct code_place; 0 unless it is Go code */
};

/* Inodes are reused, as when a program is rebuilt, so they alone do not tell files apart. */
struct file_identity {
    uint64_t device, inode;
    int64_t size, modified_s, modified_ns;
};

struct image_slot {
    uint64_t serial; /* never reused, and equal to the slot's index modulo IMAGES_MAX; 0 if free */
    uint64_t used;
    struct file_identity identity; /* all zero for the vDSO */
    struct image *image;
    int download; /* of its symbols, or -1 */
};

struct symbols {
    uint64_t uses;
    struct process_maps processes[PROCESSES_MAX];
    struct perf_map *perf_maps[PROCESSES_MAX];
    uint64_t process_used[PROCESSES_MAX];
    struct image_slot images[IMAGES_MAX];
    struct frame frames[FRAMES_CACHED];
};

struct symbols *symbols_new(void)
{
    struct symbols *symbols = calloc(1, sizeof(*symbols));
    for (size_t i = 0; symbols && i < PROCESSES_MAX; i++)
        maps_init(&symbols->processes[i], 0);
    return symbols;
}

static void free_slot(struct image_slot *slot)
{
    if (slot->serial && slot->download >= 0)
        close(slot->download);
    image_free(slot->image);
    *slot = (struct image_slot){0};
}

static void free_process(struct symbols *symbols, size_t index)
{
    maps_free(&symbols->processes[index]);
    perf_map_free(symbols->perf_maps[index]);
    symbols->perf_maps[index] = NULL;
}

void symbols_free(struct symbols *symbols)
{
    if (!symbols)
        return;
    for (size_t i = 0; i < PROCESSES_MAX; i++)
        free_process(symbols, i);
    for (size_t i = 0; i < IMAGES_MAX; i++)
        free_slot(&symbols->images[i]);
    free(symbols);
}

static struct process_maps *process_of(struct symbols *symbols, uint32_t pid)
{
    size_t chosen = 0;
    for (size_t i = 0; i < PROCESSES_MAX && symbols->processes[chosen].pid != pid; i++)
        if (symbols->processes[i].pid == pid ||
            symbols->process_used[i] < symbols->process_used[chosen])
            chosen = i;
    struct process_maps *maps = &symbols->processes[chosen];
    if (maps->pid != pid) {
        free_process(symbols, chosen);
        maps_init(maps, pid);
    }
    symbols->process_used[chosen] = ++symbols->uses;
    maps_freshen(maps);
    return maps;
}

/* NULL if memory ran out. */
static struct perf_map *perf_map_of(struct symbols *symbols, const struct process_maps *maps)
{
    struct perf_map **map = &symbols->perf_maps[maps - symbols->processes];
    return *map = *map ? *map : perf_map_new(maps->pid);
}

static void limit_perf_maps(struct symbols *symbols)
{
    size_t bytes = 0, oldest = PROCESSES_MAX;
    for (size_t i = 0; i < PROCESSES_MAX; i++) {
        size_t own = perf_map_bytes(symbols->perf_maps[i]);
        bytes += own;
        if (own &&
            (oldest == PROCESSES_MAX || symbols->process_used[i] < symbols->process_used[oldest]))
            oldest = i;
    }
    if (bytes > PERF_MAP_BYTES_MAX)
        perf_map_unload(symbols->perf_maps[oldest]);
}

void symbols_note_process(struct symbols *symbols, uint32_t pid)
{
    struct perf_map *map = perf_map_of(symbols, process_of(symbols, pid));
    if (map)
        perf_map_find(map);
}

struct process_maps *symbols_maps(struct symbols *symbols, uint32_t pid)
{
    return process_of(symbols, pid);
}

void symbols_forget_process(struct symbols *symbols, uint32_t pid)
{
    for (size_t i = 0; i < PROCESSES_MAX; i++) {
        if (symbols->processes[i].pid == pid) {
            free_process(symbols, i);
            symbols->process_used[i] = 0;
        }
    }
}

/* Drops the least recently used images until there is a slot, and memory, for another. */
static struct image_slot *make_room(struct symbols *symbols)
{
    for (;;) {
        struct image_slot *vacant = NULL, *oldest = NULL;
        size_t bytes = 0;
        for (struct image_slot *slot = symbols->images; slot < symbols->images + IMAGES_MAX;
             slot++) {
            bytes += image_bytes(slot->image);
            if (!slot->serial)
                vacant = slot;
            else if (!oldest || slot->used < oldest->used)
                oldest = slot;
        }
        /* One huge program must not be read again each time its stack passes through libc. */
        bool in_use = oldest && symbols->uses - oldest->used < FRAMES_WALKED;
        if (!oldest || (vacant && (bytes <= IMAGE_BYTES_MAX || in_use)))
            return vacant;
        free_slot(oldest);
    }
}

/* `fd` is -1 for the vDSO. */
static struct image_slot *load_image(struct symbols *symbols, int fd,
                                     const struct process_maps *maps, const struct mapping *mapping)
{
    struct stat status = {0};
    if (fd >= 0 && fstat(fd, &status) != 0)
        return NULL;
    struct file_identity identity = {status.st_dev, status.st_ino, status.st_size,
                                     status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
    for (struct image_slot *slot = symbols->images; slot < symbols->images + IMAGES_MAX; slot++)
        if (slot->serial && memcmp(&slot->identity, &identity, sizeof(identity)) == 0)
            return slot;
    struct image_slot *slot = make_room(symbols);
    slot->serial = ++symbols->uses * IMAGES_MAX + (uint64_t)(slot - symbols->images);
    slot->identity = identity;
    slot->image = fd >= 0 ? image_read(fd) : image_of_vdso(mapping->end - mapping->start);
    slot->download = fd >= 0 ? debug_file_find(slot->image, maps, mapping) : -1;
    return slot;
}

static bool is_vdso(const char *file)
{
    return strcmp(file, "[vdso]") == 0;
}

static struct image_slot *image_of(struct symbols *symbols, const struct process_maps *maps,
                                   struct mapping *mapping)
{
    if (mapping->is_unreadable)
        return NULL;
    struct image_slot *slot = &symbols->images[mapping->image_serial % IMAGES_MAX];
    if (!mapping->image_serial || slot->serial != mapping->image_serial) {
        int fd = maps_open(maps, mapping);
        bool found = fd >= 0 || is_vdso(maps_name(maps, mapping));
        slot = found ? load_image(symbols, fd, maps, mapping) : NULL;
        if (fd >= 0)
            close(fd);
        mapping->is_unreadable = !slot;
        if (!slot)
            return NULL;
        mapping->image_serial = slot->serial;
    }
    if (slot->download >= 0 && debug_file_arrived(slot->image, slot->download)) {
        slot->download = -1;
        memset(symbols->frames, 0, sizeof(symbols->frames));
    }
    slot->used = ++symbols->uses;
    return slot;
}

static bool is_libc(const char *file)
{
    static const char *const stems[] = {"libc.", "libc-2.", "libpthread", "ld-linux", "ld-musl"};
    for (size_t i = 0; i < ARRAY_SIZE(stems); i++)
        if (starts_with(file, stems[i]))
            return true;
    return is_vdso(file);
}

/* libc's own alias "__GI___libc_read" is "read" to its callers. */
static const char *public_name(const char *symbol)
{
    symbol += strspn(symbol, "_");
    while (starts_with(symbol, "GI_") || starts_with(symbol, "libc_")) {
        symbol = strchr(symbol, '_');
        symbol += strspn(symbol, "_");
    }
    return symbol;
}

/* Go's standard library is to its programs what libc is to others. */
static void name_go_frame(struct frame *frame, const char *name)
{
    go_write_name(name, frame->name, sizeof(frame->name));
    frame->in_libc = go_is_standard(name);
}

/* False if there is no code at that address. */
static bool describe(struct symbols *symbols, struct process_maps *maps, uint64_t address,
                     struct frame *frame)
{
    struct mapping *mapping = maps_find(maps, address, true);
    if (!mapping)
        return false;
    uint64_t offset = address - mapping->start + mapping->offset;
    const struct image_slot *slot = image_of(symbols, maps, mapping);
    uint64_t serial = slot ? slot->serial : 0;
    struct frame *cached = &symbols->frames[hash_u64(offset ^ serial << 32) % FRAMES_CACHED];
    const char *file = maps_name(maps, mapping);
    if (slot && cached->image_serial == serial && cached->file_offset == offset) {
        *frame = *cached;
    } else {
        struct code_place place = image_look_up(slot ? slot->image : NULL, offset);
        *frame = (struct frame){serial,
                                offset,
                                place.rule,
                                place.symbol != NULL,
                                place.symbol && !place.is_from_debug_file,
                                is_libc(file),
                                is_vdso(file),
                                place.function,
                                "",
                                place.address};
        if (place.is_go)
            name_go_frame(frame, place.symbol);
        else if (place.symbol)
            demangle(frame->in_libc ? public_name(place.symbol) : place.symbol, frame->name,
                     sizeof(frame->name));
        if (slot)
            *cached = *frame;
    }
    /* Not from the cache, as two processes can know one file by different names. */
    if (!frame->has_symbol && (mapping->inode || frame->in_vdso))
        snprintf(frame->name, sizeof(frame->name), "%.56s+0x%" PRIx64, file, frame->function);
    else if (!frame->has_symbol)
        snprintf(frame->name, sizeof(frame->name), FRAME_GENERATED);
    return true;
}

struct walk {
    const struct stack_sample *sample;
    uint64_t ip, sp, frame_pointer, link;
    size_t listed; /* bytes of a list of return addresses that are used up */
};

static bool read_word(const struct stack_sample *sample, uint64_t offset, uint64_t *word)
{
    if (sample->size < sizeof(*word) || offset > sample->size - sizeof(*word))
        return false;
    memcpy(word, sample->data + offset, sizeof(*word));
    return true;
}

bool stack_sample_read(const struct stack_sample *sample, uint64_t address, uint64_t *word)
{
    size_t upper = min_size(sample->upper, sample->size), lower = sample->size - upper;
    if (address - sample->frame_pointer < upper)
        return read_word(sample, lower + (address - sample->frame_pointer), word);
    uint64_t offset = address - (sample->sp - sample->below);
    return offset < lower && lower - offset >= sizeof(*word) && read_word(sample, offset, word);
}

static bool step_through_copy(struct walk *walk, struct frame_rule rule)
{
    /* Most generated code has no rules, but keeps a chain of frame pointers. */
    static const struct frame_rule chained = {
        .base = FRAME_FROM_FP, .size = 16, .return_at = -8, .frame_pointer_at = -16};
    const struct stack_sample *sample = walk->sample;
    if (rule.base == FRAME_LAST)
        return false;
    if (rule.base == FRAME_UNDESCRIBED)
        rule = chained;
    uint64_t base = rule.base == FRAME_FROM_SP ? walk->sp : walk->frame_pointer;
    if (rule.is_indirect && !stack_sample_read(sample, base + rule.base_at, &base))
        return false;
    uint64_t top = base + rule.size;
    walk->ip = walk->link;
    if (top < walk->sp ||
        (rule.return_at &&
         (top == walk->sp || !stack_sample_read(sample, top + rule.return_at, &walk->ip))))
        return false;
    /* In an epilogue the saved copy lies below sp, and the register already has its value. */
    if (rule.frame_pointer_at)
        stack_sample_read(sample, top + rule.frame_pointer_at, &walk->frame_pointer);
    if (rule.loses_frame_pointer)
        walk->frame_pointer = 0;
    walk->sp = top;
    walk->link = 0;
    return true;
}

static bool step(struct walk *walk, const struct frame *frame)
{
    if (walk->sample->is_copy)
        return step_through_copy(walk, frame->rule);
    walk->listed += sizeof(walk->ip);
    return read_word(walk->sample, walk->listed - sizeof(walk->ip), &walk->ip);
}

static struct walk start_walk(const struct stack_sample *sample)
{
    struct walk walk = {sample, sample->ip, sample->sp, sample->frame_pointer, 0, 0};
#ifdef __aarch64__
    walk.link = sample->link;
#endif
    /* The kernel's lists begin with the sampled address itself. */
    uint64_t first;
    if (!sample->is_copy && read_word(sample, 0, &first) && (first == walk.ip || !walk.ip)) {
        walk.ip = first;
        walk.listed = sizeof(first);
    }
    return walk;
}

/* Whether a frame says nothing beside that of its caller. */
static bool is_hidden_by(const struct frame *callee, const struct frame *caller)
{
    return caller->in_libc && (callee->in_vdso || (callee->in_libc && !callee->is_exported));
}

/* A stripped runtime's own code may be in its perf map too. */
static void name_from_perf_map(struct symbols *symbols, const struct process_maps *maps,
                               int64_t time_ns, struct stack_frame *frame)
{
    struct perf_map *map = perf_map_of(symbols, maps);
    struct jit_name name;
    if (map && perf_map_name(map, frame->address, time_ns, &name))
        frame_set_name(frame, name);
    else if (strcmp(frame->name, FRAME_GENERATED) == 0)
        frame->owner = CODE_UNNAMED;
}

/* Adds the Go functions that were inlined into the frame's own, and leaves room for that. */
static size_t add_inlined(const struct symbols *symbols, const struct frame *frame,
                          struct stack_frame place, struct stack_frame *frames, size_t capacity)
{
    const char *names[INLINED_MAX];
    size_t count =
        image_inlined_calls(symbols->images[frame->image_serial % IMAGES_MAX].image,
                            frame->go_address, names, min_size(capacity - 1, INLINED_MAX));
    for (size_t i = 0; i < count; i++) {
        frames[i] = place;
        frames[i].in_libc = go_is_standard(names[i]);
        go_write_name(names[i], frames[i].name, sizeof(frames[i].name));
    }
    return count;
}

size_t symbols_unwind(struct symbols *symbols, const struct stack_sample *sample,
                      struct stack_frame *frames, size_t capacity)
{
    struct process_maps *maps = process_of(symbols, sample->pid);
    if (!maps->mappings.size && sample->parent_pid)
        maps = process_of(symbols, sample->parent_pid);
    struct walk walk = start_walk(sample);
    struct frame frame, callee = {0};
    size_t count = 0;
    for (size_t depth = 0; depth < FRAMES_WALKED && count < capacity; depth++) {
        /* A return address may lie just past the end of the function that made the call. */
        uint64_t address = (walk.ip & CODE_ADDRESS_MASK) - (depth > 0);
        if (!walk.ip || !describe(symbols, maps, address, &frame) ||
            (frame.in_libc && strcmp(frame.name, "start_main") == 0))
            break;
        if (frame.go_address && go_is_idle(frame.name))
            return 0;
        /* Every goroutine's stack is made to look as if this had called it. */
        if (frame.go_address && strcmp(frame.name, "runtime.goexit") == 0)
            break;
        count -= count && is_hidden_by(&callee, &frame);
        struct stack_frame place = {.in_libc = frame.in_libc,
                                    .address = address,
                                    .sp = walk.sp,
                                    .frame_pointer = walk.frame_pointer};
        if (frame.go_address)
            count += add_inlined(symbols, &frame, place, frames + count, capacity - count);
        frames[count] = place;
        memcpy(frames[count++].name, frame.name, sizeof(frame.name));
        if (!frame.has_symbol && !frame.in_libc)
            name_from_perf_map(symbols, maps, sample->time_ns, &frames[count - 1]);
        callee = frame;
        if (strcmp(frame.name, "main") == 0 || !step(&walk, &frame))
            break;
    }
    limit_perf_maps(symbols);
    /* libc's outermost frames only started the thread, and are the same in every stack. */
    size_t own_end = count;
    while (own_end && frames[own_end - 1].in_libc)
        own_end--;
    return own_end ? own_end : count;
}

void symbols_name_mapping(struct symbols *symbols, uint32_t pid, uint64_t address, char *text,
                          size_t capacity)
{
    struct process_maps *maps = process_of(symbols, pid);
    const struct mapping *mapping = maps_find(maps, address, false);
    const char *name = mapping ? maps_name(maps, mapping) : "";
    /* Shared and huge anonymous pages are listed as files. */
    bool anonymous = !*name || strcmp(name, "zero") == 0 || strcmp(name, "anon_hugepage") == 0;
    snprintf(text, capacity, "%s", mapping && anonymous ? "anonymous memory" : name);
}

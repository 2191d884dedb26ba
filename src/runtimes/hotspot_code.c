#include "runtimes/hotspot_code.h"

#include <stdlib.h>

#include "base/names.h"

#define HEAPS_MAX 8
#define FREE_SEGMENT 0xff
#define FRAME_WORDS_MAX 65536
#define REMEMBERED 512
/* Code and classes can be unloaded, and their memory used again. */
#define REMEMBERED_NS (250 * MILLISECOND)

struct hotspot_code {
    struct hotspot_layout layout;
    struct process_memory *memory;
    uint64_t version;
    size_t heap_count;
    struct code_heap {
        uint64_t start, end, segments, shift;
    } heaps[HEAPS_MAX];
    struct known_code {
        uint64_t address;
        int64_t until_ns;
        struct java_code code;
    } codes[REMEMBERED];
    struct known_method {
        uint64_t address;
        int64_t until_ns;
        struct jit_name name;
    } methods[REMEMBERED];
};

static uint64_t get(const struct hotspot_code *jvm, uint64_t object, enum hotspot_member member)
{
    return hotspot_get(&jvm->layout, jvm->memory, object, member);
}

static bool has(const struct hotspot_code *jvm, enum hotspot_member member)
{
    return jvm->layout.members[member].size;
}

struct hotspot_code *hotspot_code_new(const struct hotspot_layout *layout,
                                      struct process_memory *memory)
{
    struct hotspot_code *jvm = calloc(1, sizeof(*jvm));
    if (!jvm)
        return NULL;
    jvm->layout = *layout;
    jvm->memory = memory;
    jvm->version = get(jvm, 0, JVM_VERSION);
    /* The interpreter is made after the heaps. */
    uint64_t heaps = get(jvm, 0, JVM_INTERPRETER) ? get(jvm, 0, JVM_HEAPS) : 0;
    jvm->heap_count = heaps ? min_size(get(jvm, heaps, JVM_ARRAY_LENGTH), HEAPS_MAX) : 0;
    for (size_t i = 0; i < jvm->heap_count; i++) {
        uint64_t heap = memory_word(memory, get(jvm, heaps, JVM_ARRAY_DATA) + i * sizeof(heap));
        uint64_t space = heap + layout->members[JVM_HEAP_MEMORY].at;
        jvm->heaps[i] = (struct code_heap){
            get(jvm, space, JVM_SPACE_START), get(jvm, space, JVM_SPACE_END),
            get(jvm, heap + layout->members[JVM_HEAP_SEGMENTS].at, JVM_SPACE_START),
            get(jvm, heap, JVM_HEAP_SHIFT) % 64};
    }
    if (jvm->heap_count)
        return jvm;
    free(jvm);
    return NULL;
}

/* A heap has a byte for each segment, which says how far back to look for its block's start. */
static uint64_t find_blob(const struct hotspot_code *jvm, uint64_t address)
{
    for (const struct code_heap *heap = jvm->heaps; heap < jvm->heaps + jvm->heap_count; heap++) {
        if (address < heap->start || address >= heap->end)
            continue;
        uint64_t segment = (address - heap->start) >> heap->shift;
        for (uint8_t back = 1; back; segment -= back)
            if (!memory_read(jvm->memory, heap->segments + segment, &back, 1) ||
                back == FREE_SEGMENT || back > segment)
                return 0;
        uint64_t blob = heap->start + (segment << heap->shift) + jvm->layout.block_bytes;
        return address - blob < get(jvm, blob, JVM_BLOB_SIZE) ? blob : 0;
    }
    return 0;
}

/* A compiled method's tables: each of its places has a scope, which names a method and a caller. */
struct tables {
    uint64_t code, places, place_count, scopes, metadata;
};

static struct tables tables_of(const struct hotspot_code *jvm, uint64_t blob)
{
    struct tables tables;
    uint64_t places_end;
    if (has(jvm, JVM_CODE_TABLES)) {
        uint64_t base = get(jvm, blob, JVM_CODE_TABLES);
        tables.code = blob + get(jvm, blob, JVM_BLOB_CODE_OFFSET);
        tables.places = base + get(jvm, blob, JVM_CODE_PLACES);
        tables.scopes = places_end = base + get(jvm, blob, JVM_CODE_SCOPES_OFFSET);
        tables.metadata =
            has(jvm, JVM_BLOB_DATA)
                ? get(jvm, blob, JVM_BLOB_DATA) + get(jvm, blob, JVM_BLOB_RELOCATIONS)
                : blob + get(jvm, blob, JVM_BLOB_DATA_OFFSET) + get(jvm, blob, JVM_CODE_METADATA);
    } else {
        tables.code = get(jvm, blob, JVM_BLOB_CODE);
        tables.places = blob + get(jvm, blob, JVM_CODE_PLACES);
        places_end = blob + get(jvm, blob, JVM_CODE_PLACES_END);
        tables.scopes = get(jvm, blob, JVM_CODE_SCOPES);
        tables.metadata = blob + get(jvm, blob, JVM_CODE_METADATA);
    }
    tables.place_count = (places_end - tables.places) / jvm->layout.place_bytes;
    return tables;
}

static uint64_t place_at(const struct hotspot_code *jvm, const struct tables *tables,
                         uint64_t index)
{
    return tables->places + index * jvm->layout.place_bytes;
}

/* The first at or after the address. */
static uint64_t find_place(const struct hotspot_code *jvm, const struct tables *tables,
                           uint64_t address)
{
    uint64_t low = 0, high = tables->place_count;
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        int32_t offset = (int32_t)get(jvm, place_at(jvm, tables, middle), JVM_PLACE_OFFSET);
        if (offset < (int64_t)(address - tables->code))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* HotSpot's UNSIGNED5. From Java 20 its bytes are one higher, so that none is 0. */
static uint64_t take_number(const struct hotspot_code *jvm, const uint8_t **at)
{
    uint64_t number = 0;
    for (int i = 0; i < 5; i++) {
        uint8_t byte = *(*at)++;
        number += (uint64_t)(uint8_t)(byte - (jvm->version >= 20)) << (6 * i);
        if (byte < 192)
            break;
    }
    return number;
}

/* Leaves it empty unless the scopes lead out to the compiled method itself. */
static void read_scopes(const struct hotspot_code *jvm, const struct tables *tables, uint64_t index,
                        uint64_t own_method, struct java_code *code)
{
    uint64_t scope =
        index < tables->place_count ? get(jvm, place_at(jvm, tables, index), JVM_PLACE_SCOPE) : 0;
    uint8_t bytes[10];
    for (code->count = 0; scope && code->count < INLINED_MAX &&
                          memory_read(jvm->memory, tables->scopes + scope, bytes, sizeof(bytes));) {
        const uint8_t *at = bytes;
        scope = take_number(jvm, &at);
        uint64_t slot = tables->metadata + (take_number(jvm, &at) - 1) * sizeof(slot);
        code->methods[code->count++] = memory_word(jvm->memory, slot);
    }
    if (scope || !code->count || code->methods[code->count - 1] != own_method)
        code->count = 0;
}

static void read_compiled(const struct hotspot_code *jvm, uint64_t blob, uint64_t address,
                          struct java_code *code)
{
    struct tables tables = tables_of(jvm, blob);
    uint64_t method = get(jvm, blob, JVM_CODE_METHOD), index = find_place(jvm, &tables, address);
    code->follows_call =
        index < tables.place_count &&
        tables.code + get(jvm, place_at(jvm, &tables, index), JVM_PLACE_OFFSET) == address;
    read_scopes(jvm, &tables, index, method, code);
    if (!code->follows_call) {
        /* Between two places, only what both have in common is sure. */
        struct java_code before;
        read_scopes(jvm, &tables, index - 1, method, &before);
        size_t shared = 0;
        while (shared < min_size(before.count, code->count) &&
               before.methods[before.count - 1 - shared] == code->methods[code->count - 1 - shared])
            shared++;
        memmove(code->methods, code->methods + code->count - shared, shared * sizeof(method));
        code->count = shared;
    }
    if (!code->count)
        code->methods[code->count++] = method;
}

static struct java_code read_code(const struct hotspot_code *jvm, uint64_t address)
{
    struct java_code code = {0};
    uint64_t blob = find_blob(jvm, address);
    if (!blob)
        return code;
    struct short_text name = hotspot_text(jvm->memory, get(jvm, blob, JVM_BLOB_NAME));
    uint64_t words = get(jvm, blob, JVM_BLOB_FRAME_WORDS);
    code.frame_bytes = words < FRAME_WORDS_MAX ? words * sizeof(uint64_t) : 0;
    code.kind = JAVA_COMPILED;
    if (same_name(name.text, "nmethod"))
        read_compiled(jvm, blob, address, &code);
    else if (same_name(name.text, "native nmethod"))
        code.methods[code.count++] = get(jvm, blob, JVM_CODE_METHOD);
    else
        code.kind = same_name(name.text, "Interpreter") ? JAVA_INTERPRETER : JAVA_STUB;
    return code;
}

struct java_code hotspot_code_at(struct hotspot_code *jvm, uint64_t address, int64_t now_ns)
{
    struct known_code *known = &jvm->codes[hash_u64(address) % REMEMBERED];
    if (known->address == address && now_ns < known->until_ns)
        return known->code;
    struct java_code code = read_code(jvm, address);
    if (!jvm->memory->reads_left)
        return (struct java_code){0};
    *known = (struct known_code){address, now_ns + REMEMBERED_NS, code};
    return code;
}

/* False unless it is all there, and printable. */
static bool read_symbol(const struct hotspot_code *jvm, uint64_t symbol, char *text,
                        size_t capacity)
{
    size_t length = symbol ? get(jvm, symbol, JVM_SYMBOL_LENGTH) : 0;
    if (!length || length >= capacity ||
        !memory_read(jvm->memory, symbol + jvm->layout.members[JVM_SYMBOL_TEXT].at, text, length))
        return false;
    text[length] = '\0';
    for (size_t i = 0; i < length; i++) {
        if ((uint8_t)text[i] < ' ')
            return false;
        text[i] = (char)(text[i] == '/' ? '.' : text[i]);
    }
    return true;
}

bool hotspot_method_name(struct hotspot_code *jvm, uint64_t method, int64_t now_ns,
                         struct jit_name *name)
{
    struct known_method *known = &jvm->methods[hash_u64(method) % REMEMBERED];
    if (known->address != method || now_ns >= known->until_ns) {
        char class[512], own[256];
        uint64_t constant = get(jvm, method, JVM_METHOD_CONSTANT);
        uint64_t pool = get(jvm, constant, JVM_METHOD_POOL);
        uint64_t slot =
            pool + jvm->layout.pool_bytes + get(jvm, constant, JVM_METHOD_NAME) * sizeof(slot);
        if (!read_symbol(jvm, memory_word(jvm->memory, slot), own, sizeof(own)) ||
            !read_symbol(jvm, get(jvm, get(jvm, pool, JVM_POOL_CLASS), JVM_CLASS_NAME), class,
                         sizeof(class)))
            return false;
        *known =
            (struct known_method){method, now_ns + REMEMBERED_NS, java_method_name(class, own)};
    }
    *name = known->name;
    return true;
}

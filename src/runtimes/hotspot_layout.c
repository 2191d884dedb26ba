#include "runtimes/hotspot_layout.h"

#include <stdio.h>

#include "base/names.h"

#define AS_NAMES(name, class, member) {class, member},
static const struct {
    const char *class, *member;
} wanted[] = {HOTSPOT_MEMBERS(AS_NAMES)};

struct short_text hotspot_text(struct process_memory *memory, uint64_t address)
{
    struct short_text found = {0};
    memory_read(memory, address, found.text, sizeof(found.text) - 1);
    return found;
}

uint64_t hotspot_get(const struct hotspot_layout *layout, struct process_memory *memory,
                     uint64_t object, enum hotspot_member member)
{
    uint64_t value = 0;
    if (layout->members[member].size)
        memory_read(memory, object + layout->members[member].at, &value,
                    layout->members[member].size);
    return value;
}

/* Each table's own layout is in variables, such as gHotSpotVMStructEntryArrayStride. */
static uint64_t table_fact(struct process_memory *memory, struct hotspot_exports exports,
                           const char *fact)
{
    char symbol[64];
    snprintf(symbol, sizeof(symbol), "gHotSpotVM%s", fact);
    return memory_word(memory, exports.address_of(exports.context, symbol));
}

static struct short_text text_at(struct process_memory *memory, uint64_t pointer)
{
    return hotspot_text(memory, memory_word(memory, pointer));
}

static uint8_t size_of(const char *type)
{
    if (strchr(type, '*') || same_name(type, "address"))
        return 8;
    return same_name(type, "u2") || strstr(type, "16") || strstr(type, "short") ? 2 : 4;
}

/* Some members have moved between a class and its base. */
static const char *usual_class(const char *class)
{
    return same_name(class, "CompiledMethod")         ? "nmethod"
           : same_name(class, "GenericGrowableArray") ? "GrowableArrayBase"
                                                      : class;
}

static void read_members(struct hotspot_layout *layout, struct process_memory *memory,
                         struct hotspot_exports exports)
{
    uint64_t stride = table_fact(memory, exports, "StructEntryArrayStride");
    uint64_t class_at = table_fact(memory, exports, "StructEntryTypeNameOffset");
    uint64_t member_at = table_fact(memory, exports, "StructEntryFieldNameOffset");
    uint64_t type_at = table_fact(memory, exports, "StructEntryTypeStringOffset");
    uint64_t offset_at = table_fact(memory, exports, "StructEntryOffsetOffset");
    uint64_t address_at = table_fact(memory, exports, "StructEntryAddressOffset");
    struct short_text class = {0};
    for (uint64_t entry = table_fact(memory, exports, "Structs"), name, last = 0;
         stride && (name = memory_word(memory, entry + class_at)) != 0;
         entry += stride, last = name) {
        class = name == last ? class : hotspot_text(memory, name);
        struct short_text member = {0};
        for (size_t i = 0; i < JVM_MEMBERS; i++) {
            if (!same_name(usual_class(class.text), wanted[i].class))
                continue;
            member = member.text[0] ? member : text_at(memory, entry + member_at);
            if (!same_name(member.text, wanted[i].member))
                continue;
            layout->members[i].at =
                memory_word(memory, entry + offset_at) + memory_word(memory, entry + address_at);
            layout->members[i].size = size_of(text_at(memory, entry + type_at).text);
        }
    }
}

static void read_sizes(struct hotspot_layout *layout, struct process_memory *memory,
                       struct hotspot_exports exports)
{
    uint64_t stride = table_fact(memory, exports, "TypeEntryArrayStride");
    uint64_t name_at = table_fact(memory, exports, "TypeEntryTypeNameOffset");
    uint64_t size_at = table_fact(memory, exports, "TypeEntrySizeOffset");
    for (uint64_t entry = table_fact(memory, exports, "Types"), name;
         stride && (name = memory_word(memory, entry + name_at)) != 0; entry += stride) {
        struct short_text type = hotspot_text(memory, name);
        uint64_t *size = same_name(type.text, "HeapBlock")      ? &layout->block_bytes
                         : same_name(type.text, "ConstantPool") ? &layout->pool_bytes
                         : same_name(type.text, "PcDesc")       ? &layout->place_bytes
                                                                : NULL;
        if (size)
            *size = memory_word(memory, entry + size_at);
    }
}

bool hotspot_layout_read(struct hotspot_layout *layout, struct process_memory *memory,
                         struct hotspot_exports exports)
{
    *layout = (struct hotspot_layout){0};
    read_members(layout, memory, exports);
    memory->reads_left = MEMORY_READS_MAX;
    read_sizes(layout, memory, exports);
    memory->reads_left = MEMORY_READS_MAX;
    for (size_t i = 0; i < JVM_BLOB_CODE; i++)
        if (!layout->members[i].size)
            return false;
    bool is_old = layout->members[JVM_BLOB_CODE].size && layout->members[JVM_CODE_SCOPES].size &&
                  layout->members[JVM_CODE_PLACES_END].size;
    bool is_new = layout->members[JVM_BLOB_CODE_OFFSET].size &&
                  layout->members[JVM_CODE_TABLES].size &&
                  layout->members[JVM_CODE_SCOPES_OFFSET].size;
    return (is_old || is_new) && layout->block_bytes && layout->pool_bytes && layout->place_bytes;
}

/* Where HotSpot keeps things, from the tables that it exports for debuggers. */
#pragma once

#include "proc/process_memory.h"

/* The name that is used here, then the class and the member. Some are only in some versions. */
#define HOTSPOT_MEMBERS(M)                                      \
    M(JVM_VERSION, "Abstract_VM_Version", "_vm_major_version")  \
    M(JVM_INTERPRETER, "AbstractInterpreter", "_code")          \
    M(JVM_HEAPS, "CodeCache", "_heaps")                         \
    M(JVM_ARRAY_DATA, "GrowableArray<int>", "_data")            \
    M(JVM_HEAP_MEMORY, "CodeHeap", "_memory")                   \
    M(JVM_HEAP_SEGMENTS, "CodeHeap", "_segmap")                 \
    M(JVM_HEAP_SHIFT, "CodeHeap", "_log2_segment_size")         \
    M(JVM_SPACE_START, "VirtualSpace", "_low_boundary")         \
    M(JVM_SPACE_END, "VirtualSpace", "_high_boundary")          \
    M(JVM_BLOB_NAME, "CodeBlob", "_name")                       \
    M(JVM_BLOB_SIZE, "CodeBlob", "_size")                       \
    M(JVM_BLOB_FRAME_WORDS, "CodeBlob", "_frame_size")          \
    M(JVM_METHOD_CONSTANT, "Method", "_constMethod")            \
    M(JVM_METHOD_POOL, "ConstMethod", "_constants")             \
    M(JVM_METHOD_NAME, "ConstMethod", "_name_index")            \
    M(JVM_POOL_CLASS, "ConstantPool", "_pool_holder")           \
    M(JVM_CLASS_NAME, "Klass", "_name")                         \
    M(JVM_SYMBOL_LENGTH, "Symbol", "_length")                   \
    M(JVM_SYMBOL_TEXT, "Symbol", "_body")                       \
    M(JVM_PLACE_OFFSET, "PcDesc", "_pc_offset")                 \
    M(JVM_PLACE_SCOPE, "PcDesc", "_scope_decode_offset")        \
    M(JVM_CODE_PLACES, "nmethod", "_scopes_pcs_offset")         \
    M(JVM_CODE_METHOD, "nmethod", "_method")                    \
    M(JVM_ARRAY_LENGTH, "GrowableArrayBase", "_len")            \
    /* Up to Java 22. */                                        \
    M(JVM_BLOB_CODE, "CodeBlob", "_code_begin")                 \
    M(JVM_CODE_SCOPES, "nmethod", "_scopes_data_begin")         \
    M(JVM_CODE_PLACES_END, "nmethod", "_dependencies_offset")   \
    /* Up to 24. */                                             \
    M(JVM_CODE_METADATA, "nmethod", "_metadata_offset")         \
    /* From 23. */                                              \
    M(JVM_BLOB_CODE_OFFSET, "CodeBlob", "_code_offset")         \
    M(JVM_BLOB_DATA_OFFSET, "CodeBlob", "_data_offset")         \
    M(JVM_CODE_TABLES, "nmethod", "_immutable_data")            \
    M(JVM_CODE_SCOPES_OFFSET, "nmethod", "_scopes_data_offset") \
    /* From 25. */                                              \
    M(JVM_BLOB_DATA, "CodeBlob", "_mutable_data")               \
    M(JVM_BLOB_RELOCATIONS, "CodeBlob", "_relocation_size")

#define AS_MEMBER(name, class, member) name,
enum hotspot_member {
    HOTSPOT_MEMBERS(AS_MEMBER) JVM_MEMBERS
};

struct hotspot_layout {
    struct {
        uint64_t at;  /* an offset, or the address of a static one */
        uint8_t size; /* 0 if this version lacks it */
    } members[JVM_MEMBERS];
    uint64_t block_bytes, pool_bytes, place_bytes; /* of HeapBlock, ConstantPool and PcDesc */
};

struct hotspot_exports {
    uint64_t (*address_of)(void *context, const char *symbol);
    void *context;
};

/* Whatever it finds. Returns whether that is all that is needed. */
bool hotspot_layout_read(struct hotspot_layout *layout, struct process_memory *memory,
                         struct hotspot_exports exports);
/* 0 if it is absent or cannot be read. `object` is 0 for a static member. */
uint64_t hotspot_get(const struct hotspot_layout *layout, struct process_memory *memory,
                     uint64_t object, enum hotspot_member member);

struct short_text {
    char text[32];
};

/* The start of a C string; empty if it cannot be read. */
struct short_text hotspot_text(struct process_memory *memory, uint64_t address);

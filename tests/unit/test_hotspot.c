/* Reads a made-up code cache, as it should be, and then with its bytes changed at random. */
#include "support.h"

#ifdef WHYLATE_HAS_LIBDW

#include "base/buffer.h"
#include "runtimes/hotspot_code.h"
#include "runtimes/pauses.h"

/* An address is an index into `bytes`. Every member is a word, at 8 times its number. */
#define OBJECT_BYTES (8 * JVM_MEMBERS)
#define HEAP 32768
#define BLOB (HEAP + 128 + 16)
#define CODE (BLOB + OBJECT_BYTES)

static uint8_t bytes[HEAP + 4096];
static size_t used;
static struct hotspot_layout layout = {
    .block_bytes = 16, .pool_bytes = OBJECT_BYTES, .place_bytes = OBJECT_BYTES};
static struct process_memory memory;

static bool read_bytes(const struct process_memory *unused, uint64_t address, void *out,
                       size_t size)
{
    (void)unused;
    return address < sizeof(bytes) && size <= sizeof(bytes) - address &&
           memcpy(out, bytes + address, size);
}

static uint64_t add(const void *data, size_t size)
{
    if (data)
        memcpy(bytes + used, data, size);
    used += size;
    return used - size;
}

static uint64_t set(uint64_t object, enum hotspot_member member, uint64_t value)
{
    store_le(bytes + object + layout.members[member].at, value, 8);
    return object;
}

static uint64_t object_with(enum hotspot_member member, uint64_t value)
{
    return set(add(NULL, OBJECT_BYTES), member, value);
}

static uint64_t symbol(const char *text)
{
    uint64_t at = object_with(JVM_SYMBOL_LENGTH, strlen(text));
    memcpy(bytes + at + layout.members[JVM_SYMBOL_TEXT].at, text, strlen(text) + 1);
    return at;
}

static uint64_t method(const char *class, const char *name)
{
    uint64_t own = symbol(name);
    uint64_t pool = object_with(JVM_POOL_CLASS, object_with(JVM_CLASS_NAME, symbol(class)));
    add(&own, sizeof(own));
    return object_with(JVM_METHOD_CONSTANT, object_with(JVM_METHOD_POOL, pool));
}

/* Cart.add is compiled, with Price.of inlined at its places 100 and 200, and not at 300. */
static void make_jvm(void)
{
    memset(bytes, 0, sizeof(bytes));
    used = OBJECT_BYTES;
    for (size_t i = 0; i < JVM_BLOB_CODE_OFFSET; i++) {
        layout.members[i].at = 8 * i;
        layout.members[i].size = 8;
    }
    layout.members[JVM_HEAP_SEGMENTS].at = OBJECT_BYTES / 2;
    uint64_t heap = object_with(JVM_HEAP_SHIFT, 7),
             space = heap + layout.members[JVM_HEAP_MEMORY].at;
    set(set(space, JVM_SPACE_START, HEAP), JVM_SPACE_END, sizeof(bytes));
    set(heap + OBJECT_BYTES / 2, JVM_SPACE_START,
        add((uint8_t[]){255, 0, 1, 2, 3, 1, 2, 3, 255}, 9));
    uint64_t heaps = set(object_with(JVM_ARRAY_DATA, add(&heap, 8)), JVM_ARRAY_LENGTH, 1);
    set(set(set(0, JVM_VERSION, 17), JVM_INTERPRETER, 1), JVM_HEAPS, heaps);

    uint64_t methods[] = {method("com/shop/Cart", "add"), method("com/shop/Price", "of")};
    set(set(BLOB, JVM_BLOB_NAME, add("nmethod", 8)), JVM_BLOB_SIZE, OBJECT_BYTES + 400);
    set(set(set(BLOB, JVM_BLOB_CODE, CODE), JVM_BLOB_FRAME_WORDS, 6), JVM_CODE_METHOD, methods[0]);
    set(BLOB, JVM_CODE_METADATA, add(methods, sizeof(methods)) - BLOB);
    set(BLOB, JVM_CODE_SCOPES, add((uint8_t[]){0, 0, 1, 1, 2}, 5));
    set(BLOB, JVM_CODE_PLACES, used - BLOB);
    for (uint64_t offset = 100; offset <= 300; offset += 100)
        set(object_with(JVM_PLACE_OFFSET, offset), JVM_PLACE_SCOPE, offset < 300 ? 3 : 1);
    set(BLOB, JVM_CODE_PLACES_END, used - BLOB);
}

static const char *names_at(uint64_t address)
{
    static char text[INLINED_MAX * (FRAME_NAME_MAX + 1) + 1];
    memory = (struct process_memory){read_bytes, -1, .reads_left = MEMORY_READS_MAX};
    struct hotspot_code *jvm = hotspot_code_new(&layout, &memory);
    struct java_code code = jvm ? hotspot_code_at(jvm, address, 1) : (struct java_code){0};
    struct jit_name name;
    char *end = stpcpy(text, "");
    for (size_t i = 0; i < code.count && hotspot_method_name(jvm, code.methods[i], 1, &name); i++)
        end = stpcpy(stpcpy(end, i ? " " : ""), name.text);
    free(jvm);
    return text;
}

static void an_inlined_method_is_named_only_where_that_is_sure(void **state)
{
    (void)state;
    make_jvm();
    assert_string_equal(names_at(CODE + 100), "Price.of Cart.add");
    assert_string_equal(names_at(CODE + 150), "Price.of Cart.add");
    assert_string_equal(names_at(CODE + 50), "Cart.add");
    assert_string_equal(names_at(CODE + 250), "Cart.add");
    assert_string_equal(names_at(CODE + 399), "Cart.add");
    assert_string_equal(names_at(CODE + 400), "");
    assert_string_equal(names_at(HEAP), "");
}

static void memory_that_lies_ends_every_walk(void **state)
{
    (void)state;
    uint64_t chance = 1;
    for (int round = 0; round < 2000; round++) {
        make_jvm();
        for (int changes = 0; changes < 100; changes++) {
            uint32_t at = hash_u64(chance++);
            bytes[changes % 10 ? at % used : BLOB + at % OBJECT_BYTES] =
                (uint8_t)(at >> (at & 8 ? 24 : 30));
        }
        assert_null(strchr(names_at(CODE + 100), '\n'));
    }
}

static uint64_t export_of(void *context, const char *symbol)
{
    (void)context;
    return strstr(symbol, "Offset") ? 0 : 8;
}

static void tables_without_an_end_are_an_unknown_version(void **state)
{
    (void)state;
    struct hotspot_layout found;
    memset(bytes, 1, sizeof(bytes));
    store_le(bytes, 0, 8);
    store_le(bytes + 8, 1, 8);
    memory = (struct process_memory){read_bytes, -1, .reads_left = MEMORY_READS_MAX};
    assert_false(hotspot_layout_read(&found, &memory, (struct hotspot_exports){export_of, NULL}));
}

static void a_safepoint_is_a_collection_by_its_operation(void **state)
{
    (void)state;
    const char *operation = hotspot_operation_of("_ZTV16VM_G1CollectFull");
    assert_string_equal(hotspot_label(operation, 0, SECOND).text, "Java (HotSpot): G1CollectFull");
    assert_int_equal(hotspot_label("ZMarkEnd", 0, SECOND).reason, REASON_STOP);
    assert_int_equal(hotspot_label("", 0, SECOND).reason, REASON_STOP);
    assert_int_equal(hotspot_label("GC_HeapInspection", 0, SECOND).reason, REASON_SAFEPOINT);
    assert_int_equal(hotspot_label(NULL, 0, SECOND).reason, REASON_SAFEPOINT);
    assert_contains(hotspot_label(operation, SECOND, SECOND).text, "time to safepoint");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_inlined_method_is_named_only_where_that_is_sure),
        cmocka_unit_test(memory_that_lies_ends_every_walk),
        cmocka_unit_test(tables_without_an_end_are_an_unknown_version),
        cmocka_unit_test(a_safepoint_is_a_collection_by_its_operation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#else

int main(void)
{
    puts("skipped: reading a runtime needs libdw (libdw-dev)");
}

#endif

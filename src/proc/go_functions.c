/* The formats are those of runtime/symtab.go in Go's source. */
#include "proc/go_functions.h"

#include <string.h>

#include "base/order.h"

/* The table starts with a pair of 32-bit offsets for each function: of its code, and its record. */
#define PAIR_BYTES 8
/* Offsets in a function's record. Its flags and its count of data are among its last four bytes. */
#define RECORD_NAME 4
#define RECORD_FRAME_SIZES 16
#define RECORD_PC_TABLE_COUNT 28
#define RECORD_BYTES_1_18 40
#define RECORD_BYTES_1_20 44
#define FLAG_IS_TOP_FRAME 1
#define FLAG_SETS_SP 2
/* Among the offsets that follow the record: first of tables of values by pc, and then of data. */
#define PC_TABLE_INLINED 2
#define DATA_INLINE_TREE 3

#define PC_STEPS_MAX 65536
#define FRAME_BYTES_MAX (1 << 30)
#define NO_VALUE (-1)

bool go_functions_read(struct go_functions *table, struct elf_file *file)
{
    struct go_module module;
    *table = (struct go_functions){0};
    if (!go_module_find(file, &module))
        return false;
    struct go_functions read = {module, go_read(file, module.names),
                                go_read(file, module.pc_values), go_read(file, module.functions),
                                go_read(file, module.function_data)};
    while (read.names.end > read.names.at && read.names.end[-1])
        read.names.end--;
    if (!cursor_left(&read.names) || !cursor_left(&read.functions))
        return false;
    *table = read;
    return true;
}

static const char *name_at(const struct go_functions *table, uint64_t offset)
{
    return go_number(table->names, offset, 1) ? (const char *)table->names.at + offset : NULL;
}

static uint64_t code_offset(const void *table, size_t index)
{
    return go_number(((const struct go_functions *)table)->functions, index * PAIR_BYTES, 4);
}

static uint64_t field(const struct go_functions *table, uint64_t record, uint64_t offset)
{
    return go_number(table->functions, record + offset, 4);
}

static struct go_function function_of(const struct go_functions *table, size_t index)
{
    uint64_t start = code_offset(table, index), end = code_offset(table, index + 1);
    uint64_t record = field(table, index * PAIR_BYTES, 4);
    /* A record repeats where its code starts. */
    if (end <= start || record >= cursor_left(&table->functions) ||
        field(table, record, 0) != start)
        return (struct go_function){0};
    return (struct go_function){name_at(table, field(table, record, RECORD_NAME)),
                                table->module.text + start, end - start, record};
}

struct go_function go_function_at(const struct go_functions *table, uint64_t address)
{
    size_t before =
        count_up_to(table, table->module.function_count, address - table->module.text, code_offset);
    struct go_function found = before ? function_of(table, before - 1) : (struct go_function){0};
    return address - found.start < found.size ? found : (struct go_function){0};
}

struct go_function go_function_named(const struct go_functions *table, const char *name)
{
    for (size_t i = 0; i < table->module.function_count; i++) {
        struct go_function each = function_of(table, i);
        if (each.name && strcmp(each.name, name) == 0)
            return each;
    }
    return (struct go_function){0};
}

/* A table is pairs of varints: a change in the value, and for how much code it then holds. */
static int64_t value_at(const struct go_functions *table, uint64_t offset, uint64_t into_code)
{
    struct cursor pairs = table->pc_values;
    int64_t value = NO_VALUE;
    uint64_t end = 0;
    cursor_take(&pairs, offset);
    for (size_t step = 0; offset && step < PC_STEPS_MAX; step++) {
        int64_t change = cursor_signed(&pairs, INT32_MAX);
        end += cursor_at_most(&pairs, UINT32_MAX) * table->module.code_unit;
        if (pairs.failed || (step && !change))
            break;
        value += change;
        if (into_code < end)
            return value;
    }
    return NO_VALUE;
}

static uint64_t record_end(const struct go_functions *table, struct go_function function)
{
    return function.record + (table->module.is_1_19 ? RECORD_BYTES_1_18 : RECORD_BYTES_1_20);
}

struct frame_rule go_frame_rule(const struct go_functions *table, struct go_function function,
                                uint64_t address)
{
    uint64_t flags = go_number(table->functions, record_end(table, function) - 3, 1);
    int64_t size = value_at(table, field(table, function.record, RECORD_FRAME_SIZES),
                            address - function.start);
    if (flags & (FLAG_IS_TOP_FRAME | FLAG_SETS_SP))
        return (struct frame_rule){.base = FRAME_LAST};
    if (size < 0 || size > FRAME_BYTES_MAX)
        return (struct frame_rule){.base = FRAME_UNDESCRIBED};
    /* x86's call pushes the return address. arm64's callee saves it at the bottom of its frame. */
    if (table->module.code_unit == 1)
        return (struct frame_rule){FRAME_FROM_SP, (int32_t)size + 8, .return_at = -8};
    return (struct frame_rule){FRAME_FROM_SP, (int32_t)size, .return_at = -(int32_t)size};
}

size_t go_inlined_calls(const struct go_functions *table, struct go_function function,
                        uint64_t address, const char **names, size_t capacity)
{
    /* Of an entry in the tree: its size, and where it has its name. The call's place follows. */
    uint64_t entry_bytes = table->module.is_1_19 ? 20 : 16, name = table->module.is_1_19 ? 12 : 4;
    uint64_t offsets = record_end(table, function);
    uint64_t pc_tables = field(table, function.record, RECORD_PC_TABLE_COUNT);
    if (pc_tables <= PC_TABLE_INLINED ||
        go_number(table->functions, offsets - 1, 1) <= DATA_INLINE_TREE)
        return 0;
    uint64_t indices = field(table, offsets, (uint64_t)4 * PC_TABLE_INLINED);
    uint64_t tree = field(table, offsets, 4 * (pc_tables + DATA_INLINE_TREE));
    uint64_t into_code = address - function.start;
    size_t count = 0;
    for (int64_t index, callee = INT64_MAX;
         count < capacity && (index = value_at(table, indices, into_code)) >= 0; callee = index) {
        uint64_t entry = tree + (uint64_t)index * entry_bytes;
        /* A caller comes before its callees, so a tree that loops is broken. */
        if (index >= callee || entry + entry_bytes > cursor_left(&table->function_data) ||
            !(names[count++] = name_at(table, go_number(table->function_data, entry + name, 4))))
            return 0;
        into_code = go_number(table->function_data, entry + name + 4, 4);
    }
    return count;
}

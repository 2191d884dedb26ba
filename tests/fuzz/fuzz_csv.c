/* Input: a style, a byte of options, a line for --columns, then the file. */
#include "observer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const int64_t units_ns[] = {0, 1, MICROSECOND, SECOND};
    struct cursor input = cursor_over(data, size);
    uint8_t style = take_byte(&input), options = take_byte(&input);
    struct import_settings settings = {.same_clock = options & 4};
    char *columns = take_line(&input);
    if (column_choices_option(columns, &settings.columns, &(struct error){""}) != 0)
        settings.columns = (struct column_choices){0};
    free(columns);
    settings.columns.unit_ns = units_ns[options & 3];
    settings.columns.decimal_mark = (options >> 3) % 3;
    observe_import(style, &settings, input);
    return 0;
}

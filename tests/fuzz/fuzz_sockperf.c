/* Input: a style, then a log. With the style's top bit, sockperf's header is put at the first '@'.
 */
#include "observer.h"

#define HEADER "\npacket, txTime(sec), rxTime(sec), rtt(usec)\n"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor input = cursor_over(data, size);
    uint8_t style = take_byte(&input);
    const uint8_t *mark = memchr(input.at, '@', cursor_left(&input));
    struct buffer file = {0};
    if (mark && style >> 7) {
        buffer_add(&file, input.at, (size_t)(mark - input.at));
        buffer_puts(&file, HEADER);
        buffer_add(&file, mark + 1, (size_t)(input.end - mark - 1));
        input = cursor_over(file.data, file.size);
    }
    observe_import(style, &(struct import_settings){0}, input);
    buffer_free(&file);
    return 0;
}

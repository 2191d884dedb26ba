/* Colour, columns and wrapping, for text that people read. */
#ifndef WHYLATE_OUTPUTS_TERMINAL_H
#define WHYLATE_OUTPUTS_TERMINAL_H

#include "base/buffer.h"

enum ink {
    INK_PLAIN,
    INK_GOOD,
    INK_BAD,
    INK_STRONG,
    INK_FAINT,
};

struct terminal {
    struct buffer *out;
    bool colour;
    int columns;
};

void terminal_ink(const struct terminal *terminal, enum ink ink);
/* Text from outside is safe here. A positive width aligns right, a negative one left. */
void terminal_cell(const struct terminal *terminal, const char *text, int width);
/* The columns that `text` takes in a cell. */
int terminal_width(const char *text);
/* Writes `lead`, then the text in lines that fit and hang under the end of `lead`. */
void terminal_paragraph(const struct terminal *terminal, const char *lead, const char *text);
/* A bar of `width` cells, filled to `fraction` in eighths; anything above 0 shows. */
void terminal_bar(const struct terminal *terminal, double fraction, int width);

#endif

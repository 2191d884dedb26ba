#include "outputs/checkup.h"

#include <stdio.h>
#include <string.h>

#include "outputs/text.h"

#define TITLE_WIDTH 20
#define TEXT_COLUMN (TITLE_WIDTH + 5)

static const struct {
    const char *name, *heading;
} sections[] = {
    [SECTION_MEASURING] = {"measuring", "What whylate can measure here"},
    [SECTION_TRACING] = {"tracing", "Tracing ('whylate trace' and 'ping --stamps trace')"},
    [SECTION_JITTER] = {"jitter", "Settings that cause jitter"},
};

static const struct {
    const char *name, *mark;
    enum ink ink;
} statuses[] = {
    [FINDING_OK] = {"ok", "  ✓ ", INK_GOOD},
    [FINDING_MISSING] = {"missing", "  ✗ ", INK_BAD},
    [FINDING_JITTER] = {"jitter", "  ! ", INK_BAD},
    [FINDING_NOTE] = {"note", "  - ", INK_FAINT},
};

/* A wrapped paragraph at the text column. If `continues`, the line has already reached it. */
static void print_text(const struct terminal *terminal, const char *mark, const char *text,
                       bool continues)
{
    char lead[TEXT_COLUMN + 8];
    snprintf(lead, sizeof(lead), "%*s%s", TEXT_COLUMN, "", mark);
    struct buffer lines = {0};
    struct terminal aside = *terminal;
    aside.out = &lines;
    terminal_paragraph(&aside, lead, text);
    size_t skipped = continues ? TEXT_COLUMN : 0;
    if (lines.size > skipped)
        buffer_add(terminal->out, lines.data + skipped, lines.size - skipped);
    terminal->out->failed |= lines.failed;
    buffer_free(&lines);
}

static void print_finding(const struct terminal *terminal, const struct finding *finding)
{
    char title[160];
    snprintf(title, sizeof(title), "%s%s%s", finding->subject,
             finding->subject[0] && finding->title[0] ? " " : "", finding->title);
    terminal_ink(terminal, statuses[finding->status].ink);
    buffer_puts(terminal->out, statuses[finding->status].mark);
    terminal_ink(terminal, INK_PLAIN);
    bool fits = terminal_width(title) <= TITLE_WIDTH;
    terminal_cell(terminal, title, -TITLE_WIDTH);
    buffer_puts(terminal->out, fits ? " " : "\n");
    print_text(terminal, "", finding->detail, fits);
    if (finding->remedy[0])
        print_text(terminal, "→ ", finding->remedy, false);
}

void checkup_print(const struct terminal *terminal, const struct checkup *checkup)
{
    size_t counts[ARRAY_SIZE(statuses)] = {0};
    for (size_t section = 0; section < SECTION_COUNT; section++) {
        terminal_ink(terminal, INK_STRONG);
        buffer_puts(terminal->out, sections[section].heading);
        terminal_ink(terminal, INK_PLAIN);
        buffer_puts(terminal->out, "\n");
        for (size_t i = 0; i < checkup->count; i++) {
            if (checkup->findings[i].section == section) {
                print_finding(terminal, &checkup->findings[i]);
                counts[checkup->findings[i].status]++;
            }
        }
        buffer_puts(terminal->out, "\n");
    }
    char text[256];
    snprintf(text, sizeof(text),
             "%zu missing (✗), %zu that can cause jitter (!). Nothing was changed.%s",
             counts[FINDING_MISSING], counts[FINDING_JITTER],
             counts[FINDING_JITTER] ? " Most remedies need root and cost power or throughput, so "
                                      "measure first and change what the verdicts name."
                                    : "");
    terminal_paragraph(terminal, "", text);
}

static void put_field(struct buffer *out, const char *before, const char *value)
{
    buffer_puts(out, before);
    put_json(out, value[0] ? value : NULL);
}

void checkup_json(struct buffer *out, const struct checkup *checkup)
{
    buffer_puts(out, "{\"schema\":1,\"checks\":[");
    for (size_t i = 0; i < checkup->count; i++) {
        const struct finding *finding = &checkup->findings[i];
        put_field(out, i ? ",{\"section\":" : "{\"section\":", sections[finding->section].name);
        put_field(out, ",\"check\":", finding->check);
        put_field(out, ",\"subject\":", finding->subject);
        put_field(out, ",\"status\":", statuses[finding->status].name);
        put_field(out, ",\"detail\":", finding->detail);
        put_field(out, ",\"remedy\":", finding->remedy);
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]}\n");
}

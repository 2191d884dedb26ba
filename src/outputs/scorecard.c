#include "outputs/scorecard.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/units.h"
#include "outputs/text.h"

#define NAME_WIDTH 12
#define DURATION_WIDTH 9
#define COUNT_WIDTH 8

static const struct {
    const char *key, *above, *heading;
} grades[] = {
    [GRADE_RIGHT] = {"right", "", "right"},
    [GRADE_CAUSE_ONLY] = {"cause_only", "cause", "only"},
    [GRADE_UNKNOWN] = {"unknown", "", "unknown"},
    [GRADE_WRONG] = {"wrong", "", "wrong"},
    [GRADE_NOT_FLAGGED] = {"not_flagged", "not", "flagged"},
    [GRADE_DROWNED] = {"drowned", "", "drowned"},
    [GRADE_UNSEEN] = {"unseen", "", "unseen"},
};
_Static_assert(ARRAY_SIZE(grades) == GRADE_COUNT, "a grade has no row");

static void print_lead(const struct terminal *terminal, const char *fault, const char *cause,
                       const char *size, const char *planted)
{
    terminal_cell(terminal, fault, -NAME_WIDTH);
    terminal_cell(terminal, cause, -NAME_WIDTH);
    terminal_cell(terminal, size, DURATION_WIDTH);
    terminal_cell(terminal, planted, COUNT_WIDTH);
}

static void print_headings(const struct terminal *terminal)
{
    terminal_ink(terminal, INK_STRONG);
    print_lead(terminal, "", "", "", "");
    for (size_t i = 0; i <= GRADE_NOT_FLAGGED; i++)
        terminal_cell(terminal, grades[i].above, COUNT_WIDTH);
    buffer_puts(terminal->out, "\n");
    print_lead(terminal, "fault", "expected", "size", "planted");
    for (size_t i = 0; i < GRADE_COUNT; i++)
        terminal_cell(terminal, grades[i].heading, COUNT_WIDTH);
    terminal_ink(terminal, INK_PLAIN);
    buffer_puts(terminal->out, "\n");
}

static void print_row(const struct terminal *terminal, const struct score *score)
{
    print_lead(terminal, score->fault, cause_info(score->expected)->name,
               format_duration(score->size_ns).text, format_count(score->planted).text);
    for (size_t i = 0; i < GRADE_COUNT; i++) {
        terminal_ink(terminal, !score->grades[i]  ? INK_FAINT
                               : i == GRADE_RIGHT ? INK_GOOD
                               : i == GRADE_WRONG ? INK_BAD
                                                  : INK_PLAIN);
        terminal_cell(terminal, format_count(score->grades[i]).text, COUNT_WIDTH);
    }
    terminal_ink(terminal, INK_PLAIN);
    buffer_puts(terminal->out, "\n");
}

static void describe(struct buffer *text, const struct score *score)
{
    if (score->skipped.text[0]) {
        buffer_printf(text, "skipped: %s", score->skipped.text);
        return;
    }
    uint64_t spikes = 0;
    for (size_t cause = 0; cause < CAUSE_COUNT; cause++) {
        if (score->named[cause])
            buffer_printf(text, "%s%s %s", spikes ? ", " : "",
                          format_count(score->named[cause]).text, cause_info(cause)->name);
        if (cause == score->expected && score->culprit[0])
            buffer_printf(text, " (%s)", score->culprit);
        spikes += score->named[cause];
    }
    buffer_puts(text, spikes ? "" : "no verdicts");
    if (score->has_decoy)
        buffer_printf(text, "; the decoy was blamed for %s",
                      format_count(score->decoys_blamed).text);
    if (!score->planted)
        buffer_printf(text, "; that is %s spikes in %s messages", format_count(spikes).text,
                      format_count(score->messages).text);
}

static void print_named(const struct terminal *terminal, const struct score *score)
{
    char lead[32];
    struct buffer text = {0};
    snprintf(lead, sizeof(lead), "%-*s", NAME_WIDTH, score->fault);
    describe(&text, score);
    buffer_add(&text, "", 1);
    if (!text.failed)
        terminal_paragraph(terminal, lead, (const char *)text.data);
    terminal->out->failed |= text.failed;
    buffer_free(&text);
}

static void print_conclusion(const struct terminal *terminal, const struct scorecard *card)
{
    uint64_t planted = 0, totals[GRADE_COUNT] = {0};
    for (size_t i = 0; i < card->count; i++) {
        planted += card->scores[i].planted;
        for (size_t grade = 0; grade < GRADE_COUNT; grade++)
            totals[grade] += card->scores[i].grades[grade];
    }
    if (planted == 0)
        return;
    char text[512];
    snprintf(text, sizeof(text),
             "Of %s graded, %s got the right cause and culprit, and %s a wrong cause.%s",
             format_count(planted - totals[GRADE_DROWNED]).text,
             format_count(totals[GRADE_RIGHT]).text, format_count(totals[GRADE_WRONG]).text,
             totals[GRADE_DROWNED] > planted / 5
                 ? " Many were drowned, so this machine is busy: run it again when it is quiet."
                 : "");
    buffer_puts(terminal->out, "\n");
    terminal_ink(terminal, INK_STRONG);
    terminal_paragraph(terminal, "", text);
    terminal_ink(terminal, INK_PLAIN);
}

void scorecard_print(const struct terminal *terminal, const struct scorecard *card)
{
    print_headings(terminal);
    for (size_t i = 0; i < card->count; i++)
        if (card->scores[i].planted)
            print_row(terminal, &card->scores[i]);
    terminal_ink(terminal, INK_STRONG);
    buffer_puts(terminal->out, "\nCauses named\n");
    terminal_ink(terminal, INK_PLAIN);
    for (size_t i = 0; i < card->count; i++)
        print_named(terminal, &card->scores[i]);
    buffer_puts(terminal->out, "\n");
    terminal_paragraph(terminal, "",
                       "'right' has both the cause and the culprit. 'drowned' means that something "
                       "else delayed the message more than the plant did, so it is not graded; a "
                       "quieter machine has fewer. 'unseen' messages are missing from the trace.");
    if (card->dropped_events)
        buffer_printf(terminal->out, "%s events were lost, which makes some verdicts unknown.\n",
                      format_count(card->dropped_events).text);
    print_conclusion(terminal, card);
}

static void put_score(struct buffer *out, const struct score *score)
{
    buffer_printf(out, "{\"fault\":\"%s\",\"expected\":", score->fault);
    put_json(out, score->expected == CAUSE_UNKNOWN ? NULL : cause_info(score->expected)->name);
    buffer_puts(out, ",\"skipped\":");
    put_json(out, score->skipped.text[0] ? score->skipped.text : NULL);
    buffer_printf(out, ",\"messages\":%" PRIu64 ",\"planted\":%" PRIu64 ",\"size_ns\":%" PRId64,
                  score->messages, score->planted, score->size_ns);
    for (size_t i = 0; i < GRADE_COUNT; i++)
        buffer_printf(out, ",\"%s\":%" PRIu64, grades[i].key, score->grades[i]);
    if (score->has_decoy)
        buffer_printf(out, ",\"decoys_blamed\":%" PRIu64, score->decoys_blamed);
    buffer_puts(out, ",\"culprit\":");
    put_json(out, score->culprit[0] ? score->culprit : NULL);
    buffer_puts(out, ",\"named\":{");
    for (size_t cause = 0, shown = 0; cause < CAUSE_COUNT; cause++)
        if (score->named[cause])
            buffer_printf(out, "%s\"%s\":%" PRIu64, shown++ ? "," : "", cause_info(cause)->name,
                          score->named[cause]);
    buffer_puts(out, "}}");
}

void scorecard_json(struct buffer *out, const struct scorecard *card)
{
    buffer_printf(out, "{\"schema\":1,\"complete\":%s,\"dropped_events\":%" PRIu64 ",\"faults\":[",
                  card->is_complete ? "true" : "false", card->dropped_events);
    for (size_t i = 0; i < card->count; i++) {
        buffer_puts(out, i ? "," : "");
        put_score(out, &card->scores[i]);
    }
    buffer_puts(out, "]}\n");
}

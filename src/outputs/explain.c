#include "outputs/explain.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/names.h"
#include "outputs/line.h"
#include "outputs/next_step.h"
#include "outputs/text.h"

#define NAME_CELL_MIN 16 /* "└ accept_backlog" */
#define AXIS_CELLS_MIN 12
#define AXIS_MARGINS 4
#define EVIDENCE_FRAMES 6

struct layout {
    const struct terminal *terminal;
    const struct waterfall *waterfall;
    struct grid grid;
    int axis_cells;
    struct buffer line; /* a paragraph before it is wrapped */
};

/* Adds to a list of phrases that began at `start`. */
static const char *joiner(const struct buffer *out, size_t start)
{
    return out->size > start ? ", " : "";
}

void explain_particulars(struct buffer *out, const struct message *message)
{
    const struct origin *origin = &message->origin;
    size_t start = out->size;
    if (origin->pid)
        buffer_printf(out, "pid %u", (unsigned)origin->pid);
    if (origin->tid && origin->tid != origin->pid)
        buffer_printf(out, "%sthread %u", joiner(out, start), (unsigned)origin->tid);
    if (message->bytes)
        buffer_printf(out, "%s%s %s", joiner(out, start), format_count(message->bytes).text,
                      plural(message->bytes, "byte", "bytes"));
    if (message->reply_bytes)
        buffer_printf(out, "%s%s in reply", joiner(out, start),
                      format_count(message->reply_bytes).text);
    if (message->outcome > OUTCOME_OK)
        buffer_printf(out, "%sno reply (%s)", joiner(out, start), outcome_name(message->outcome));
    if (message->link == LINK_GUESSED || message->link == LINK_AMBIGUOUS)
        buffer_printf(out, "%slink %s", joiner(out, start), link_name(message->link));
    if (message->flags & MESSAGE_HAS_ID)
        buffer_printf(out, "%sid %" PRIu64, joiner(out, start), message->id);
    if (message->flags & MESSAGE_EVIDENCE_LOST)
        buffer_printf(out, "%sevents that could explain it were lost", joiner(out, start));
    if (message->flags & MESSAGE_EVIDENCE_SKIPPED)
        buffer_printf(out, "%sno evidence was recorded, as it was on time then",
                      joiner(out, start));
}

void explain_request(struct buffer *out, const struct message *message)
{
    const struct operation *operation = &message->operation;
    struct trace_text ids = trace_context_text(&operation->trace);
    size_t start = out->size;
    buffer_puts(out, operation->name ? operation->name : "");
    if (operation->protocol)
        buffer_printf(out, operation->name ? " (%s)" : "%s", protocol_name(operation->protocol));
    if (operation->status)
        buffer_printf(out, "%sstatus %s", joiner(out, start), operation->status);
    if (operation->flags & OPERATION_FAILED)
        buffer_printf(out, "%sfailed", joiner(out, start));
    if (message->parent)
        buffer_printf(out, "%smade for #%" PRIu64, joiner(out, start), message->parent);
    if (ids.trace_id[0])
        buffer_printf(out, "%strace %s", joiner(out, start), ids.trace_id);
    if (ids.span_id[0])
        buffer_printf(out, "%sspan %s", joiner(out, start), ids.span_id);
}

void explain_evidence(struct buffer *out, const struct evidence *evidence, const char *root_stack)
{
    size_t start = out->size;
    struct culprit_text storage;
    const char *culprit = evidence_culprit_text(evidence, &storage);
    bool is_root = root_stack && *root_stack && same_name(evidence->stack, root_stack);
    if (is_root && (!culprit || strstr(culprit, " < ")))
        buffer_puts(out, "in the root's stack, below");
    else if (culprit)
        buffer_printf(out, "%s%s", evidence->flags & EVIDENCE_NO_CULPRIT ? "culprit " : "",
                      culprit);
    if (evidence->cpu >= 0)
        buffer_printf(out, "%sCPU %d", joiner(out, start), (int)evidence->cpu);
    if (evidence->flags & EVIDENCE_ON_PEER)
        buffer_printf(out, "%son the peer", out->size > start ? " " : "");
    if (evidence->flags & EVIDENCE_ESTIMATED)
        buffer_printf(out, "%sestimated", joiner(out, start));
    if (evidence->reason)
        buffer_printf(out, "%sreason %s", joiner(out, start), reason_info(evidence->reason)->name);
    if (evidence->flags & EVIDENCE_INHERITED)
        buffer_printf(out, "%swaited behind it", joiner(out, start));
    if (evidence->holder.tid) {
        buffer_puts(out, joiner(out, start));
        line_holder(out, evidence->reason, &evidence->holder, 0);
    }
    if (!is_root && evidence->stack && evidence->stack[0]) {
        buffer_printf(out, "%sin ", joiner(out, start));
        put_stack(out, evidence->stack, EVIDENCE_FRAMES);
    }
}

static void end_paragraph(struct layout *layout, const char *lead, enum ink ink)
{
    if (!layout->line.size && !layout->line.failed)
        return;
    terminal_ink(layout->terminal, ink);
    terminal_words(layout->terminal, lead, &layout->line);
    terminal_ink(layout->terminal, INK_PLAIN);
}

static bool was_judged(const struct message *message)
{
    return message_has_total(message) && !message_is_guessed(message) &&
           !(message->operation.flags & OPERATION_WAITS);
}

static void put_outcome(struct layout *layout)
{
    const struct waterfall *waterfall = layout->waterfall;
    const struct message *message = &waterfall->message;
    struct buffer *line = &layout->line;
    buffer_printf(line, "#%" PRIu64, waterfall->number);
    if (message_has_total(message))
        buffer_printf(line, " took %s", format_duration(message->total_ns).text);
    if (message->operation.flags & OPERATION_WAITS) {
        buffer_puts(line, "; it waits by design, so it is never a spike");
        end_paragraph(layout, "✓ ", INK_GOOD);
    } else if (!was_judged(message)) {
        buffer_puts(line, message_has_total(message)
                              ? ", but its pairing is a guess, so it blames nobody"
                              : " has only one stamp, and so no time");
        end_paragraph(layout, "? ", INK_PLAIN);
    } else if (waterfall->is_spike) {
        buffer_puts(line, ": ");
        line_verdict(line, &waterfall->verdict, 0);
        end_paragraph(layout, "✗ ", INK_BAD);
    } else {
        buffer_puts(line, ", and was no spike");
        end_paragraph(layout, "✓ ", INK_GOOD);
    }
}

static void put_heading(struct layout *layout)
{
    const struct waterfall *waterfall = layout->waterfall;
    struct buffer *line = &layout->line;
    put_outcome(layout);

    const struct origin *origin = &waterfall->message.origin;
    buffer_puts(line, kind_info(origin->kind)->one);
    if (origin->service)
        buffer_printf(line, ", %s", origin->service);
    end_paragraph(layout, "  what   ", INK_PLAIN);
    explain_particulars(line, &waterfall->message);
    end_paragraph(layout, "         ", INK_PLAIN);
    explain_request(line, &waterfall->message);
    end_paragraph(layout, "  asked  ", INK_PLAIN);
    if (origin->flow.local.ip_version || origin->flow.remote.ip_version)
        buffer_printf(line, "%s %s ↔ %s", transport_name(origin->flow.transport),
                      endpoint_name(&origin->flow.local).text,
                      endpoint_name(&origin->flow.remote).text);
    end_paragraph(layout, "  flow   ", INK_PLAIN);
    if (waterfall->realtime_ns >= 0)
        buffer_printf(line, "%s, ", format_wall_time(waterfall->realtime_ns).text);
    buffer_printf(line, "%s into the run", format_duration(waterfall->elapsed_ns).text);
    end_paragraph(layout, "  when   ", INK_PLAIN);
    const struct operation *operation = &waterfall->message.operation;
    if ((operation->flags & OPERATION_SETS_UP) && !waterfall->is_by_operation)
        buffer_puts(line, "not known: too few like it had come");
    else if (was_judged(&waterfall->message))
        buffer_printf(line, "%s%s; the threshold was %s",
                      format_duration(waterfall->usual_total_ns).text,
                      !operation->name             ? ""
                      : waterfall->is_by_operation ? " for this operation"
                                                   : " for its service",
                      format_duration(waterfall->threshold_ns).text);
    end_paragraph(layout, "  usual  ", INK_PLAIN);
}

static int cell_at(const struct layout *layout, int64_t ns)
{
    double total = (double)max_i64(layout->waterfall->message.total_ns, 1);
    return (int)((double)ns / total * layout->axis_cells + 0.5);
}

/* What is too short for a cell gets a thin mark. */
static void put_bar(struct layout *layout, struct extent extent, const char *fill)
{
    struct buffer *out = layout->terminal->out;
    int start = cell_at(layout, extent.start_ns), end = cell_at(layout, extent.end_ns);
    buffer_printf(out, "  %*s", start, "");
    buffer_puts(out, start == end ? "▏" : "");
    for (; start < end; start++)
        buffer_puts(out, fill);
    terminal_ink(layout->terminal, INK_PLAIN);
    grid_end_row(&layout->grid);
}

/* Returns whether the evidence leaves part of its bar unfilled. */
static bool put_evidence(struct layout *layout, const struct evidence *evidence)
{
    struct extent extent;
    struct label name;
    evidence_extent(&layout->waterfall->message, evidence, &extent);
    int64_t window_ns = extent.end_ns - extent.start_ns;
    bool is_loose = evidence->ns < window_ns - window_ns / 10;
    snprintf(name.text, sizeof(name.text), "└ %s", cause_info(evidence->cause)->name);
    GRID_CELLS(&layout->grid, "", name.text, format_duration(evidence->ns).text, "");
    put_bar(layout, extent, is_loose ? "░" : "▒");
    const struct waterfall *waterfall = layout->waterfall;
    explain_evidence(&layout->line, evidence,
                     waterfall->is_spike ? verdict_root(&waterfall->verdict)->stack : NULL);
    end_paragraph(layout, "               ", INK_FAINT);
    return is_loose;
}

/* Returns whether any evidence was loose. */
static bool put_stage(struct layout *layout, size_t at)
{
    const struct waterfall *waterfall = layout->waterfall;
    const struct message *message = &waterfall->message;
    const struct stage *stage = &message->stages[at];
    bool blamed = waterfall_blames(waterfall, at), any_loose = false;
    terminal_ink(layout->terminal, blamed ? INK_BAD : INK_PLAIN);
    GRID_CELLS(&layout->grid, side_info(stage->side)->title, stage_name(stage).text,
               format_duration(stage->ns).text,
               waterfall->usual_ns[at] < 0 ? "rare"
                                           : format_duration(waterfall->usual_ns[at]).text);
    put_bar(layout, stage_extent(message, at), "█");
    if (stage->flags & STAGE_RELATIVE)
        buffer_puts(&layout->line, "above its minimum");
    else if ((stage->flags & STAGE_BOUNDED) && message->bound_ns)
        buffer_printf(&layout->line, "± %s, between two clocks",
                      format_duration(message->bound_ns).text);
    end_paragraph(layout, "               ", INK_FAINT);
    for (size_t i = 0; i < message->evidence_count; i++)
        if (message->evidence[i].stage == at)
            any_loose |= put_evidence(layout, &message->evidence[i]);
    return any_loose;
}

static void put_waterfall(struct layout *layout)
{
    const struct terminal *terminal = layout->terminal;
    const struct message *message = &layout->waterfall->message;
    buffer_puts(terminal->out, "\n");
    terminal_ink(terminal, INK_FAINT);
    grid_titles(&layout->grid);
    buffer_puts(terminal->out, "  0");
    terminal_cell(terminal, format_duration(message->total_ns).text, layout->axis_cells - 1);
    terminal_ink(terminal, INK_PLAIN);
    grid_end_row(&layout->grid);
    bool any_loose = false;
    for (size_t i = 0; i < message->stage_count; i++)
        any_loose |= put_stage(layout, i);
    if (any_loose)
        buffer_puts(&layout->line, "its time lies somewhere in this window");
    end_paragraph(layout, "  ░ ", INK_FAINT);
}

static void put_frames(const struct terminal *terminal, const char *title, const char *stack)
{
    struct frame_text frame;
    for (bool is_first = true; next_frame(&stack, &frame); is_first = false) {
        if (is_first)
            buffer_printf(terminal->out, "\n  %s, innermost first\n", title);
        terminal_paragraph(terminal, "    ", frame.text);
    }
}

static void put_link(struct layout *layout, const char *what, uint64_t number)
{
    if (number)
        buffer_printf(&layout->line, "%s: --explain %" PRIu64, what, number);
    end_paragraph(layout, "→ ", INK_PLAIN);
}

static void put_root(struct layout *layout, const struct summary *summary)
{
    const struct verdict *verdict = &layout->waterfall->verdict;
    const struct blame *root = verdict_root(verdict);
    put_frames(layout->terminal, "The root's stack", root->stack);
    put_frames(layout->terminal, "The holder's stack", root->holder.stack);
    buffer_puts(layout->terminal->out, "\n");
    uint64_t number = verdict_root_number(verdict, 0);
    put_link(layout, "what it waited behind",
             verdict->main.behind == number ? 0 : verdict->main.behind);
    put_link(layout, "the root", number);
    put_link(layout, "the holder's message", root->holder_number);
    terminal_paragraph(layout->terminal, "→ next step: ", next_step(root, summary));
}

void explain_print(const struct terminal *terminal, const struct waterfall *waterfall,
                   const struct summary *summary)
{
    const struct message *message = &waterfall->message;
    struct grid_column columns[] = {COLUMN_SIDE,
                                    COLUMN_LEFT("stage", NAME_CELL_MIN),
                                    COLUMN_TIME("time"),
                                    COLUMN_TIME("usual"),
                                    {0}};
    struct layout layout = {terminal,
                            waterfall,
                            {terminal, columns, 0},
                            .axis_cells = terminal->columns - AXIS_MARGINS};
    for (size_t i = 0; i < message->stage_count; i++)
        column_fit(&columns[1], stage_name(&message->stages[i]).text, 0);
    for (const struct grid_column *column = columns; column->title; column++)
        layout.axis_cells -= column->gap + abs(column->width);
    layout.axis_cells = (int)max_i64(layout.axis_cells, AXIS_CELLS_MIN);
    put_heading(&layout);
    if (message_has_total(message))
        put_waterfall(&layout);
    if (waterfall->is_spike)
        put_root(&layout, summary);
}

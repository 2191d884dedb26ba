#include "requests/holders/go_stacks.h"

#include <stdlib.h>

#include "activity/call_paths.h"
#include "requests/holders/go_records.h"

#define STACKS_MAX 8192

struct known_stack {
    struct hash_link link;
    int64_t seen_ns;
    struct trace_stack *copy;
    char *texts; /* once it is named: its library frames, all its frames, and its line */
};

static struct known_stack *find_stack(const struct goroutines *goroutines, uint32_t pid,
                                      uint32_t hash)
{
    struct known_stack *found = hash_table_first(&goroutines->stacks, hash);
    while (found && found->copy->pid != pid)
        found = hash_table_next(&found->link);
    return found;
}

void goroutines_add_stack(struct goroutines *goroutines, const struct trace_stack *stack)
{
    struct known_stack *known = find_stack(goroutines, stack->pid, (uint32_t)stack->sp);
    size_t size = offsetof(struct trace_stack, data) + stack->size;
    if (!known && goroutines->stacks.count < STACKS_MAX &&
        (known = calloc(1, sizeof(*known) + size)) != NULL) {
        known->copy = memcpy(known + 1, stack, size);
        hash_table_add(&goroutines->stacks, &known->link, (uint32_t)stack->sp);
    }
    if (known)
        known->seen_ns = (int64_t)stack->header.time_ns;
}

static bool free_if_older(void *time_ns, void *entry)
{
    struct known_stack *stack = entry;
    if (stack->seen_ns >= *(const int64_t *)time_ns)
        return false;
    free(stack->texts);
    free(stack);
    return true;
}

void forget_stacks(struct goroutines *goroutines, int64_t before_ns)
{
    hash_table_sweep(&goroutines->stacks, free_if_older, &before_ns);
}

const char *keep_text(struct goroutines *goroutines, const char *text)
{
    return text[0] ? names_keep_passing(goroutines->names, text) : NULL;
}

static char *write_texts(const struct found_stack *found)
{
    struct found_stack frames = {""};
    struct found_name line = {""};
    struct call_path *path = call_path_new(found);
    const char *own = found->text;
    size_t library_count = 0, runtime_count = 0;
    for (; *own == LIBC_MARK; own += strcspn(own, "\n") + 1, library_count++)
        runtime_count += runtime_count == library_count && starts_with(own + 1, "runtime.");
    if (path) {
        struct shared_path whole = whole_path(path);
        write_sleep_frames(whole, &frames);
        /* The line starts with what the program called, or else with the runtime's caller. */
        whole.first =
            *own ? library_count - (library_count > 0) : min_size(runtime_count, whole.end - 1);
        write_line(whole, true, &line);
    }
    free(path);
    struct buffer texts = {0};
    buffer_add(&texts, found->text, (size_t)(own - found->text));
    buffer_add(&texts, "", 1);
    buffer_add(&texts, frames.text, strlen(frames.text) + 1);
    buffer_add(&texts, line.text, strlen(line.text) + 1);
    if (texts.failed)
        buffer_free(&texts);
    return (char *)texts.data;
}

struct named_stack name_stack(struct goroutines *goroutines, uint32_t pid, uint32_t stack)
{
    struct known_stack *known = find_stack(goroutines, pid, stack);
    if (known && !known->texts) {
        struct found_stack found;
        goroutines->host->unwind(goroutines->host->context, known->copy, &found);
        known->texts = write_texts(&found);
    }
    if (!known || !known->texts)
        return (struct named_stack){.library = ""};
    const char *frames = known->texts + strlen(known->texts) + 1;
    return (struct named_stack){keep_text(goroutines, frames),
                                keep_text(goroutines, frames + strlen(frames) + 1), known->texts};
}

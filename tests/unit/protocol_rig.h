/* Scripted exchanges for the parsers' tests. wire.h says how the expected lines read. */
#pragma once

#include "support.h"
#include "wire.h"

/* One read or send. */
struct step {
    enum party from;
    const void *bytes;
    size_t size;
    size_t unseen; /* so many more follow those */
};

/* Of a string literal. */
#define ASKS(text)                        \
    {                                     \
        CLIENT, text, sizeof(text) - 1, 0 \
    }
#define ANSWERS(text)                     \
    {                                     \
        SERVER, text, sizeof(text) - 1, 0 \
    }
#define ASKS_MORE(text, unseen)                \
    {                                          \
        CLIENT, text, sizeof(text) - 1, unseen \
    }
#define ANSWERS_MORE(text, unseen)             \
    {                                          \
        SERVER, text, sizeof(text) - 1, unseen \
    }

/* As the steps stand. */
#define assert_requests(steps, flags, lines) \
    check_requests(steps, ARRAY_SIZE(steps), flags, lines, false, __FILE__, __LINE__)
/* Also with each step cut in two at every offset, into single bytes, and at seeded places. */
#define assert_requests_however_cut(steps, flags, lines) \
    check_requests(steps, ARRAY_SIZE(steps), flags, lines, true, __FILE__, __LINE__)

/* Step `which` is cut at `at`. With `seed`, every step is cut into pieces of up to `at` bytes. */
struct cutting {
    size_t which, at;
    uint64_t seed;
};

static inline char *play_steps(const struct step *steps, size_t count, unsigned flags,
                               struct cutting cut)
{
    struct wire wire;
    wire_open(&wire, flags);
    for (size_t i = 0; i < count; i++) {
        const struct step *step = &steps[i];
        size_t done = 0;
        do {
            size_t size = cut.seed ? 1 + (size_t)random_below(&cut.seed, (int64_t)cut.at)
                          : i == cut.which && !done ? cut.at
                                                    : SIZE_MAX;
            size = min_size(size, step->size - done);
            wire_send(&wire, step->from, (const char *)step->bytes + done,
                      size + (done + size == step->size ? step->unseen : 0), size);
            done += size;
        } while (done < step->size);
    }
    return wire_close(&wire);
}

static inline void check_cutting(const struct step *steps, size_t count, unsigned flags,
                                 struct cutting cut, const char *lines, const char *file, int line)
{
    char *found = play_steps(steps, count, flags, cut);
    bool is_right = strcmp(found, lines) == 0;
    if (!is_right && cut.at)
        print_error("with step %zu cut at %zu (seed %" PRIu64 "), ", cut.which, cut.at, cut.seed);
    if (!is_right)
        print_error("found:\n%s", found);
    free(found);
    if (!is_right)
        _fail(file, line);
}

static inline void check_requests(const struct step *steps, size_t count, unsigned flags,
                                  const char *lines, bool cuts, const char *file, int line)
{
    check_cutting(steps, count, flags, (struct cutting){.which = count}, lines, file, line);
    for (size_t which = 0; cuts && which < count; which++)
        for (size_t at = 1; at < steps[which].size; at++)
            check_cutting(steps, count, flags, (struct cutting){which, at, 0}, lines, file, line);
    for (size_t most = 1; cuts && most <= 40; most++)
        check_cutting(steps, count, flags, (struct cutting){0, most, most}, lines, file, line);
}

/* What an ELF file says of a place in its code: the function, and how to find its caller. */
#pragma once

#include "proc/eh_frame_rules.h"

struct code_place {
    const char *symbol; /* NULL if it has none; lives as long as the image */
    uint64_t function;  /* where the function starts, or failing that the place itself */
    struct frame_rule rule;
    bool is_from_debug_file; /* the symbol */
    bool is_go;
    uint64_t address; /* of Go code: the place itself, for image_inlined_calls() */
};

#define BUILD_ID_SIZE 129

/* What a stripped file says of the file that has its symbols. Either text may be empty. */
struct debug_link {
    char build_id[BUILD_ID_SIZE]; /* in hexadecimal */
    char name[256];
    uint32_t checksum; /* of the file with that name */
};

struct image;

/* Reads all that it needs, so `fd` may be closed. NULL if unusable, or built without libdw. */
struct image *image_read(int fd);
/* The kernel gives every process the same one. */
struct image *image_of_vdso(size_t size);
/* NULL if it has all of its symbols. */
const struct debug_link *image_debug_link(const struct image *image);
/* False unless the file is the one that the link means, and has symbols. `fd` may be closed. */
bool image_add_symbols(struct image *image, int fd);
void image_free(struct image *image);
size_t image_bytes(const struct image *image);
struct code_place image_look_up(const struct image *image, uint64_t file_offset);
/* The functions whose code was inlined there, innermost first. Returns how many. */
size_t image_inlined_calls(const struct image *image, uint64_t address, const char **names,
                           size_t capacity);

/* The uprobe programs in the kernel. They hang on descriptors, so they go however whylate ends. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "kernel/uprobes_abi.h"

enum site_role {
    SITE_FUNCTION, /* a span lasts until it returns */
    SITE_BEGIN,
    SITE_END,
    SITE_LONE,   /* a marker with no partner: a span lasts until it is next passed */
    SITE_RETURN, /* a return instruction of a function that `has_return_sites` */
};

struct site {
    uint64_t offset, semaphore;
    uint8_t role;          /* enum site_role */
    uint8_t slot;          /* which of the things being timed it belongs to */
    bool has_return_sites; /* so its return address is left alone */
    bool is_exposed;       /* an exception that left it would end the program */
};

struct bpf_program;
struct uprobes;

struct hit_listener {
    void (*take)(void *context, const struct uprobe_hit *hit);
    void *context;
};

/* Fails if the kernel has none. */
int uprobes_check(struct error *err);
int uprobes_open(size_t ring_bytes, struct uprobes **out, struct error *err);
/* Detach first. */
void uprobes_close(struct uprobes *uprobes);

/*
 * Probes a site of the open file in one process, which need not have mapped it yet. Appends what
 * keeps the probe in place to `links`.
 */
int uprobes_attach(struct uprobes *uprobes, int fd, const struct site *site, uint32_t pid,
                   struct buffer *links, struct error *err);
/* For a program of another object: before that is loaded, and then as uprobes_attach(). */
void uprobes_prepare_program(struct bpf_program *program);
int uprobes_attach_program(struct bpf_program *program, int fd, uint64_t offset, uint32_t pid,
                           struct buffer *links, struct error *err);
/* Frees `links`. The kernel takes tens of milliseconds over each. */
void uprobes_detach(struct buffer *links);

/* Gives the listener at least the hits stamped before `until_ns`, on the kernel's clock. */
void uprobes_drain(struct uprobes *uprobes, int64_t until_ns, struct hit_listener listener);
/* How many hits were not logged since the last call. */
uint32_t uprobes_take_losses(struct uprobes *uprobes);

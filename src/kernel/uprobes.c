#include "kernel/uprobes.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/os.h"
#include "kernel/loader.h"
#include "proc/procfs.h"

#define KERNEL_MINOR_BITS 20
#define DETACHERS_MAX 127
#define HAS_MULTI_LINKS (LIBBPF_MAJOR_VERSION * 100 + LIBBPF_MINOR_VERSION >= 103)
#define ATTACH_UPROBE_MULTI 48 /* older headers lack it */

EMBED_OBJECT(uprobes_object, "whylate_up");

struct uprobes {
    struct loader loader;
    struct ring_buffer *ring;
    struct hit_listener listener;
    int64_t until_ns;
    uint32_t losses_taken;
};

static int on_hit(void *context, void *data, size_t size)
{
    const struct uprobes *uprobes = context;
    const struct uprobe_hit *hit = data;
    (void)size;
    uprobes->listener.take(uprobes->listener.context, hit);
    /* Many CPUs could keep the ring from ever emptying. */
    return (int64_t)hit->time_ns > uprobes->until_ns + MILLISECOND ? -EAGAIN : 0;
}

static struct uprobe_config own_namespace(void)
{
    struct stat status;
    if (stat("/proc/self/ns/pid", &status) != 0 || status.st_ino == INITIAL_PID_NAMESPACE)
        return (struct uprobe_config){0};
    return (struct uprobe_config){
        (uint64_t)major(status.st_dev) << KERNEL_MINOR_BITS | minor(status.st_dev), status.st_ino};
}

static int load(struct uprobes *uprobes, size_t ring_bytes)
{
    struct loader *loader = &uprobes->loader;
    struct uprobe_config config = own_namespace();
    int code = loader_open(loader, &uprobes_object);
    if (!code)
        code = loader_resize(loader, "hits", ring_bytes);
    if (!code)
        code = loader_set(loader, ".rodata.config", &config, sizeof(config));
    for (struct bpf_program *program = NULL;
         !code && (program = bpf_object__next_program(loader->object, program)) != NULL;)
        uprobes_prepare_program(program);
    if (!code)
        code = loader_load(loader);
    if (code)
        return code;
    uprobes->ring = ring_buffer__new(loader_map_fd(loader, "hits"), on_hit, uprobes, NULL);
    return uprobes->ring ? 0 : last_error();
}

int uprobes_check(struct error *err)
{
    if (access("/sys/bus/event_source/devices/uprobe", F_OK) != 0)
        return fail(err, -ENOTSUP,
                    "this kernel offers no uprobes; use one built with CONFIG_UPROBE_EVENTS, with "
                    "/sys mounted");
    return 0;
}

int uprobes_open(size_t ring_bytes, struct uprobes **out, struct error *err)
{
    struct error why;
    if (uprobes_check(&why) != 0)
        return fail(err, -ENOTSUP, "%s, or mark the spans with libwhylate", why.text);
    struct uprobes *uprobes = calloc(1, sizeof(*uprobes));
    if (!uprobes)
        return fail_memory(err);
    int code = load(uprobes, ring_bytes);
    if (!code) {
        *out = uprobes;
        return 0;
    }
    uprobes_close(uprobes);
    if (code == -EPERM || code == -EACCES)
        return fail(err, code,
                    "uprobes need privilege: run it with sudo, or as root, and not in a container "
                    "that forbids BPF");
    return fail(err, code,
                "cannot load the uprobe programs, which need Linux 5.10: %s; WHYLATE_DEBUG=1 shows "
                "the kernel's reasons",
                strerror(-code));
}

void uprobes_close(struct uprobes *uprobes)
{
    if (!uprobes)
        return;
    ring_buffer__free(uprobes->ring);
    loader_close(&uprobes->loader);
    free(uprobes);
}

static void *new_link(struct bpf_program *program, const char *path, const struct site *site,
                      bool is_return, pid_t pid)
{
#if HAS_MULTI_LINKS
    unsigned long offset = site->offset, semaphore = site->semaphore;
    LIBBPF_OPTS(bpf_uprobe_multi_opts, multi, .offsets = &offset, .ref_ctr_offsets = &semaphore,
                .cnt = 1, .retprobe = is_return);
    if (bpf_program__expected_attach_type(program) == ATTACH_UPROBE_MULTI)
        return bpf_program__attach_uprobe_multi(program, pid, path, NULL, &multi);
#endif
    LIBBPF_OPTS(bpf_uprobe_opts, options, .ref_ctr_offset = site->semaphore, .retprobe = is_return);
    return bpf_program__attach_uprobe_opts(program, pid, path, site->offset, &options);
}

static int attach(struct bpf_program *program, int fd, const struct site *site, bool is_return,
                  uint32_t pid, struct buffer *links)
{
    char path[32];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    if (!buffer_reserve(links, sizeof(void *)))
        return -ENOMEM;
    void *link = new_link(program, path, site, is_return, (pid_t)pid);
    if (!link)
        return last_error();
    buffer_add(links, &link, sizeof(link));
    return 0;
}

static int attach_one(struct uprobes *uprobes, int fd, const struct site *site, bool is_end,
                      uint32_t pid, struct buffer *links)
{
    char name[16];
    snprintf(name, sizeof(name), "%s_%u", is_end ? "ends" : "begins", site->slot);
    return attach(loader_program(&uprobes->loader, name), fd, site,
                  is_end && site->role == SITE_FUNCTION, pid, links);
}

static int explain(int code, uint32_t pid, struct error *err)
{
    if (code == -EPERM || code == -EACCES)
        return fail(err, code,
                    "the kernel refused a uprobe in process %u; run whylate as root, since uprobes "
                    "need CAP_SYS_ADMIN on most kernels",
                    (unsigned)pid);
    if (code)
        return fail(err, code, "cannot place a uprobe in process %u: %s; WHYLATE_DEBUG=1 says more",
                    (unsigned)pid, strerror(-code));
    return 0;
}

int uprobes_attach(struct uprobes *uprobes, int fd, const struct site *site, uint32_t pid,
                   struct buffer *links, struct error *err)
{
    int code = 0;
    bool only_ends = site->role == SITE_END || site->role == SITE_RETURN;
    if (only_ends || (site->role == SITE_FUNCTION && !site->has_return_sites))
        code = attach_one(uprobes, fd, site, true, pid, links);
    if (!code && !only_ends)
        code = attach_one(uprobes, fd, site, false, pid, links);
    return explain(code, pid, err);
}

/*
 * Other links are perf events, which cost a probed thread time at each context switch, and are
 * removed one by one. But before 6.10 these miss threads.
 */
void uprobes_prepare_program(struct bpf_program *program)
{
    if (HAS_MULTI_LINKS && os_kernel_at_least(6, 10))
        bpf_program__set_expected_attach_type(program, ATTACH_UPROBE_MULTI);
}

int uprobes_attach_program(struct bpf_program *program, int fd, uint64_t offset, uint32_t pid,
                           struct buffer *links, struct error *err)
{
    return explain(attach(program, fd, &(struct site){.offset = offset}, false, pid, links), pid,
                   err);
}

struct removal {
    void **links;
    size_t count;
    atomic_size_t next;
};

static void *remove_links(void *argument)
{
    struct removal *removal = argument;
    for (size_t at; (at = atomic_fetch_add(&removal->next, 1)) < removal->count;)
        bpf_link__destroy(removal->links[at]);
    return NULL;
}

/* The time goes in waiting for the kernel's other CPUs, and threads can share that wait. */
void uprobes_detach(struct buffer *links)
{
    struct removal removal = {(void **)links->data, links->size / sizeof(void *), 0};
    struct thread helpers[DETACHERS_MAX] = {0};
    struct error unused;
    for (size_t i = 0; i < DETACHERS_MAX && i + 1 < removal.count; i++)
        thread_start(&helpers[i], "whylate-detach", -1, remove_links, &removal, &unused);
    remove_links(&removal);
    for (size_t i = 0; i < DETACHERS_MAX; i++)
        thread_join(&helpers[i]);
    buffer_free(links);
}

void uprobes_drain(struct uprobes *uprobes, int64_t until_ns, struct hit_listener listener)
{
    uprobes->listener = listener;
    uprobes->until_ns = until_ns;
    ring_buffer__consume(uprobes->ring);
}

uint32_t uprobes_take_losses(struct uprobes *uprobes)
{
    uint32_t zero = 0, total = uprobes->losses_taken;
    bpf_map_lookup_elem(loader_map_fd(&uprobes->loader, "losses"), &zero, &total);
    uint32_t losses = total - uprobes->losses_taken;
    uprobes->losses_taken = total;
    return losses;
}

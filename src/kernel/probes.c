#include "kernel/probes.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <linux/perf_event.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/names.h"
#include "base/os.h"
#include "kernel/hooks.h"
#include "kernel/uprobes.h"

#define RING_BYTES_MAX (16 * MIB)
#define ALL_RINGS_BYTES_MAX (128 * MIB)
/* Enough for a reader that gives way: what spills into a ring costs the traced thread more. */
#define LANE_PAGES_MAX 128
#define ALL_LANES_BYTES_MAX (64 * MIB)
#define TLS_MAP_ENTRIES 65536
#define NO_VITAL_HOOK (-ENOLINK) /* a code that libbpf does not give */
#define JIT_PATH "/proc/sys/net/core/bpf_jit_enable"

EMBED_OBJECT(tracer_object, "whylate");

/* The programs that this kernel has turned down. */
struct refusals {
    size_t count;
    char names[LINKS_MAX][PROGRAM_NAME_SIZE];
};

static int explain_failure(const struct probes *probes, int code, struct error *err)
{
    char jit[8];
    if (code == NO_VITAL_HOOK && os_read_text(JIT_PATH, jit, sizeof(jit)) && jit[0] == '0')
        return fail(err, code,
                    "tracing needs the kernel's BPF compiler; turn it on with 'sysctl "
                    "net.core.bpf_jit_enable=1'");
    if (code == NO_VITAL_HOOK)
        return fail(err, code,
                    "the kernel accepts no program that shows reads, as under lockdown; see "
                    "'whylate doctor', and WHYLATE_DEBUG=1 for the kernel's reasons");
    return loader_fail(&probes->loader, code, err);
}

/* Attaches a program that does nothing to a function that this process alone will not miss. */
static bool function_hooks_work(const struct btf *btf)
{
    static const struct bpf_insn returns_zero[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K},
                                                   {.code = BPF_JMP | BPF_EXIT}};
    int target = btf__find_by_name_kind(btf, "inet_recvmsg", BTF_KIND_FUNC);
    struct bpf_prog_load_opts options = {.sz = sizeof(options),
                                         .expected_attach_type = BPF_TRACE_FENTRY,
                                         .attach_btf_id = (uint32_t)target};
    int program = target > 0 ? bpf_prog_load(BPF_PROG_TYPE_TRACING, NULL, "GPL", returns_zero,
                                             ARRAY_SIZE(returns_zero), &options)
                             : -1;
    int link = program >= 0 ? bpf_raw_tracepoint_open(NULL, program) : -1;
    if (link >= 0)
        close(link);
    if (program >= 0)
        close(program);
    return link >= 0;
}

bool probes_have_hook(const struct probes *probes, const struct bpf_program *program)
{
    const char *section = bpf_program__section_name(program), *hook = strchr(section, '/');
    if (!hook++)
        return true; /* it is run on request */
    if (strncmp(section, "tp_btf/", strlen("tp_btf/")) == 0)
        return loader_kernel_has_tracepoint(&probes->loader, hook);
    return probes->has_function_hooks && loader_kernel_has(&probes->loader, hook);
}

static struct bpf_program *program_of(const struct probes *probes,
                                      const struct candidate *candidate, size_t index)
{
    const char *name = index < CANDIDATE_PROGRAMS_MAX ? candidate->programs[index] : NULL;
    return name ? loader_program(&probes->loader, name) : NULL;
}

static bool is_refused(const struct refusals *refusals, const char *name)
{
    for (size_t i = 0; i < refusals->count; i++)
        if (strcmp(refusals->names[i], name) == 0)
            return true;
    return false;
}

static struct bpf_program *timer_maker(const struct probes *probes)
{
    return loader_program(&probes->loader, "stack_timer_made");
}

/* A timer that is not made is never set, which leaves stacks to the kernel's own ticks. */
static void make_timers(const struct probes *probes)
{
    for (uint32_t cpu = 0; cpu < probes->cpu_count; cpu++) {
        struct bpf_test_run_opts run = {
            .sz = sizeof(run), .ctx_in = &cpu, .ctx_size_in = sizeof(cpu)};
        bpf_prog_test_run_opts(bpf_program__fd(timer_maker(probes)), &run);
    }
}

/* Every candidate that the kernel has is loaded, since only attaching shows which will work. */
static void choose_programs(struct probes *probes, const struct refusals *refusals)
{
    struct bpf_program *program;
    bpf_object__for_each_program(program, probes->loader.object)
    {
        const char *name = bpf_program__name(program);
        bool is_for_tls = starts_with(name, "tls_");
        if (is_for_tls)
            uprobes_prepare_program(program);
        probes->reads_tls &= !is_for_tls || !is_refused(refusals, name);
        bpf_program__set_autoload(program, probes_have_hook(probes, program) &&
                                               !is_refused(refusals, name) &&
                                               (!is_for_tls || probes->reads_tls));
    }
}

static bool is_loaded(const struct probes *probes, const struct candidate *candidate)
{
    for (size_t at = 0; at < candidate->needed; at++)
        if (!bpf_program__autoload(program_of(probes, candidate, at)))
            return false;
    return candidate->title != NULL;
}

static bool has_vital_hooks(const struct probes *probes)
{
    for (size_t i = 0; i < hook_group_count; i++) {
        bool lacking = hook_groups[i].is_vital;
        for (size_t at = 0; at < CANDIDATES_MAX && lacking; at++)
            lacking = !is_loaded(probes, &hook_groups[i].candidates[at]);
        if (lacking)
            return false;
    }
    return true;
}

static int open_cache_counter(int cpu)
{
    struct perf_event_attr counter = {.type = PERF_TYPE_HARDWARE,
                                      .size = sizeof(counter),
                                      .config = PERF_COUNT_HW_CACHE_MISSES,
                                      .exclude_kernel = 1,
                                      .exclude_hv = 1};
    return (int)syscall(SYS_perf_event_open, &counter, -1, cpu, -1, PERF_FLAG_FD_CLOEXEC);
}

/* Under a hypervisor, each read of a counter leaves the guest, and would cost microseconds. */
static bool cache_counters_work(void)
{
    int fd = os_is_virtual() ? -1 : open_cache_counter(os_current_cpu());
    if (fd >= 0)
        close(fd);
    return fd >= 0;
}

static int create_rings(struct probes *probes, const struct trace_config *config)
{
    /* A burst of payloads can come faster than a reader that shares its CPU takes them. */
    size_t size = config->copies_streams ? 4 * RING_BYTES_MAX : RING_BYTES_MAX;
    while (size * config->ring_count > ALL_RINGS_BYTES_MAX)
        size /= 2;
    for (size_t i = 0; i < config->ring_count; i++) {
        int fd = bpf_map_create(BPF_MAP_TYPE_RINGBUF, "whylate_ring", 0, 0, (uint32_t)size, NULL);
        int code = fd < 0 ? fd : rings_add(&probes->rings, fd, size);
        if (code)
            return code;
    }
    bpf_map__set_inner_map_fd(loader_map(&probes->loader, "rings"), probes->rings.each[0].fd);
    return loader_resize(&probes->loader, "rings", config->ring_count);
}

/* A lane relies on x86's stores being seen in order: older kernels give BPF no barrier. */
static uint32_t lane_pages(size_t cpu_count)
{
#ifdef __x86_64__
    uint32_t pages = cpu_count <= LANES_MAX ? LANE_PAGES_MAX : 0;
#else
    uint32_t pages = 0;
#endif
    while (pages * (size_t)LANE_PAGE_BYTES * cpu_count > ALL_LANES_BYTES_MAX)
        pages /= 2;
    return pages;
}

int probes_open(struct probes *probes, const struct object_code *object,
                struct trace_config *config)
{
    struct loader *loader = &probes->loader;
    probes->cpu_count = possible_cpus();
    config->has_task_regs = loader_kernel_has(loader, "bpf_task_pt_regs");
    int code = loader_open(loader, object);
    if (!code)
        code = loader_resize(loader, "cpus", probes->cpu_count);
    return code ? code : loader_set(loader, ".rodata.config", config, sizeof(*config));
}

int probes_connect_maps(struct probes *probes)
{
    probes->tasks = loader_share(&probes->loader, "tasks");
    probes->tables = loader_share(&probes->loader, "tables");
    probes->cpus = loader_share(&probes->loader, "cpus");
    if (!probes->tasks || !probes->tables || !probes->cpus)
        return last_error();
    int code = 0;
    for (uint32_t i = 0; i < probes->rings.count && !code; i++)
        code = bpf_map_update_elem(loader_map_fd(&probes->loader, "rings"), &i,
                                   &probes->rings.each[i].fd, 0);
    for (uint32_t cpu = 0; cpu < probes->cpu_count && probes->support.has_cache_counters; cpu++) {
        int fd = open_cache_counter((int)cpu);
        if (fd >= 0) {
            bpf_map_update_elem(loader_map_fd(&probes->loader, "cache_counters"), &cpu, &fd, 0);
            close(fd); /* the map keeps it */
        }
    }
    return code;
}

static int connect_lanes(struct probes *probes, size_t pages_each)
{
    const struct lane_page *pages = loader_share(&probes->loader, "lanes");
    if (!pages)
        return last_error();
    for (size_t i = 0; i < probes->cpu_count; i++)
        rings_add_lane(&probes->rings, &probes->cpus[i].lane, pages + i * pages_each, pages_each);
    return 0;
}

static void configure(struct probes *probes, struct trace_config *config)
{
    const struct loader *loader = &probes->loader;
    size_t cpu_count = possible_cpus();
    probes->has_function_hooks = function_hooks_work(loader->btf);
    probes->rings.has_feed = config->fields_end != 0;
    config->has_timers = loader_kernel_has(loader, "bpf_timer_start");
    config->has_casts = loader_kernel_has(loader, "bpf_rdonly_cast");
    config->counts_faults =
        !probes->has_function_hooks && !loader_kernel_has_tracepoint(loader, "page_fault_user");
    /* One party's bytes are of no use without the other's. */
    config->copies_streams &=
        probes->has_function_hooks || loader_kernel_has_tracepoint(loader, "tcp_sendmsg_locked");
    probes->reads_tls &= config->copies_streams;
    config->has_cache_counters = probes->support.has_cache_counters = cache_counters_work();
    config->ring_count = (uint32_t)min_size(cpu_count, RINGS_MAX);
    config->lane_pages = lane_pages(cpu_count);
}

static int try_load(struct probes *probes, struct trace_config *config,
                    const struct refusals *refusals)
{
    int code = probes_open(probes, &tracer_object, config);
    if (code)
        return code;
    choose_programs(probes, refusals);
    if (!config->has_timers)
        bpf_program__set_autoload(timer_maker(probes), false);
    loader_resize(&probes->loader, "stack_timers", probes->cpu_count);
    loader_resize(&probes->loader, "lanes", max_size(config->lane_pages * probes->cpu_count, 1));
    loader_resize(&probes->loader, "cache_counters", probes->cpu_count);
    static const char *const tls_maps[] = {"tls_calls", "tls_threads", "tls_writers", "tls_bios"};
    for (size_t i = 0; i < ARRAY_SIZE(tls_maps) && probes->reads_tls; i++)
        loader_resize(&probes->loader, tls_maps[i], TLS_MAP_ENTRIES);
    code = has_vital_hooks(probes) ? create_rings(probes, config) : NO_VITAL_HOOK;
    return code ? code : loader_load(&probes->loader);
}

/* Starts again without each program that is turned down. */
static int load_accepted(struct probes *probes, struct trace_config *config)
{
    for (struct refusals refusals = {0};; rings_close(&probes->rings)) {
        int code = try_load(probes, config, &refusals);
        const char *refused = loader_refused_program();
        /* A want of memory or permission is no fault of one program's. */
        if (!code || code == -EPERM || code == -ENOMEM || !refused[0] ||
            is_refused(&refusals, refused) || refusals.count == ARRAY_SIZE(refusals.names))
            return code;
        memcpy(refusals.names[refusals.count++], refused, PROGRAM_NAME_SIZE);
    }
}

int probes_load(struct probes *probes, struct trace_config *config, struct error *err)
{
    int code = loader_prepare(&probes->loader, err);
    if (code)
        return code;
    configure(probes, config);
    code = load_accepted(probes, config);
    if (!code) {
        probes->run_queue_fd = bpf_program__fd(loader_program(&probes->loader, "run_queue_asked"));
        code = probes_connect_maps(probes);
    }
    if (!code && config->has_timers)
        make_timers(probes);
    if (!code && config->lane_pages)
        code = connect_lanes(probes, config->lane_pages);
    return code ? explain_failure(probes, code, err) : 0;
}

static bool attach_candidate(struct probes *probes, const struct candidate *candidate)
{
    size_t before = probes->loader.link_count;
    struct bpf_program *program;
    if (!is_loaded(probes, candidate))
        return false;
    for (size_t at = 0; (program = program_of(probes, candidate, at)) != NULL; at++) {
        bool is_attached =
            bpf_program__autoload(program) && loader_attach(&probes->loader, program) == 0;
        if (!is_attached && at < candidate->needed) {
            loader_detach(&probes->loader, before);
            return false;
        }
    }
    return true;
}

static void add_status(struct trace_support *support, const struct hook_purpose *purpose,
                       const char *hook)
{
    if ((hook || purpose->without) && support->count < HOOK_STATUS_MAX)
        support->hooks[support->count++] =
            (struct hook_status){purpose->shows, hook, purpose->without};
}

void probes_attach(struct probes *probes)
{
    for (size_t i = 0; i < hook_group_count; i++) {
        if (probes->threads_only && hook_groups[i].starts_traffic)
            break;
        const struct candidate *used = NULL;
        for (size_t at = 0; at < CANDIDATES_MAX && !used; at++)
            if (attach_candidate(probes, &hook_groups[i].candidates[at]))
                used = &hook_groups[i].candidates[at];
        add_status(&probes->support, &hook_groups[i].purpose, used ? used->title : NULL);
        if (used)
            add_status(&probes->support, &used->misses, NULL);
    }
#ifdef WHYLATE_HAS_LIBDW
    probes->support.has_symbols = true;
#endif
}

bool probes_use(const struct probes *probes, const char *hook)
{
    for (size_t i = 0; i < probes->support.count; i++)
        if (probes->support.hooks[i].hook && strcmp(probes->support.hooks[i].hook, hook) == 0)
            return true;
    return false;
}

uint32_t probes_ask(const struct probes *probes, uint64_t socket, const struct trace_flow *flow)
{
    uint64_t arguments[] = {socket, flow->local_port, flow->remote_port};
    struct bpf_test_run_opts run = {
        .sz = sizeof(run), .ctx_in = arguments, .ctx_size_in = sizeof(arguments)};
    int program = bpf_program__fd(loader_program(&probes->loader, "socket_asked"));
    return bpf_prog_test_run_opts(program, &run) == 0 ? run.retval : 0;
}

uint32_t probes_runnable(const struct probes *probes)
{
    struct bpf_test_run_opts run = {.sz = sizeof(run)};
    return bpf_prog_test_run_opts(probes->run_queue_fd, &run) == 0 ? run.retval : 0;
}

/* Until then, no other program pays for them. */
static void attach_for_go(struct probes *probes)
{
    static const char *const names[] = {"go_thread_leaves", "go_timer_expires", "go_thread_wakes"};
    probes->tables->has_go = true;
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        struct bpf_program *program = loader_program(&probes->loader, names[i]);
        if (bpf_program__autoload(program))
            loader_attach(&probes->loader, program);
    }
}

void probes_set_runtime(struct probes *probes, uint32_t pid, const struct runtime_offsets *offsets)
{
    int map = loader_map_fd(&probes->loader, "runtimes");
    if (offsets && offsets->kind == RUNTIME_GO && !probes->tables->has_go && !probes->threads_only)
        attach_for_go(probes);
    if (offsets)
        bpf_map_update_elem(map, &pid, offsets, BPF_ANY);
    else
        bpf_map_delete_elem(map, &pid);
}

void probes_close(struct probes *probes)
{
    loader_close(&probes->loader);
    rings_close(&probes->rings);
}

int trace_probe(struct trace_support *support, struct error *err)
{
    struct probes probes = {0};
    struct trace_config config = {
        .process_bits = TASK_BY_PID, .copies_streams = true, .copies_datagrams = true};
    int code = probes_load(&probes, &config, err);
    if (!code)
        probes_attach(&probes);
    *support = probes.support;
    probes_close(&probes);
    return code;
}

#include "sources/tracer/live_host.h"

#include <stdio.h>

#include "base/os.h"
#include "sources/tracer/open_sockets.h"

static struct found_name read_name(const char *before, uint32_t number, const char *after)
{
    char path[96];
    struct found_name name;
    snprintf(path, sizeof(path), "%s%u%s", before, (unsigned)number, after);
    os_read_text(path, name.text, sizeof(name.text));
    return name;
}

static struct found_name thread_name(void *context, uint32_t tid)
{
    (void)context;
    return read_name("/proc/", tid, "/comm");
}

static struct found_name idle_state_name(void *context, uint32_t state)
{
    (void)context;
    return read_name("/sys/devices/system/cpu/cpu0/cpuidle/state", state, "/name");
}

static struct found_name container(void *context, uint32_t pid, int64_t now_ns)
{
    struct live_host *host = context;
    struct found_name id;
    snprintf(id.text, sizeof(id.text), "%s", containers_id_of(&host->containers, pid, now_ns));
    return id;
}

static void note_process(void *context, uint32_t pid)
{
    struct live_host *host = context;
    symbols_note_process(host->symbols, pid);
    runtimes_note_process(host->runtimes, pid);
}

static void forget_process(void *context, uint32_t pid)
{
    struct live_host *host = context;
    symbols_forget_process(host->symbols, pid);
    runtimes_forget_process(host->runtimes, pid);
}

static void note_stack(void *context, const struct trace_stack *stack)
{
    runtimes_note_stack(((struct live_host *)context)->runtimes, stack);
}

static void unwind(void *context, const struct trace_stack *stack, struct found_stack *out)
{
    struct live_host *host = context;
    struct frame_list list;
    const struct stack_frame *frames = list.each;
    _Static_assert(sizeof(frames->name) < FRAME_LINE_MAX, "it must fit with its mark");
    runtimes_unwind(host->runtimes, stack, &list);
    char *end = out->text;
    for (size_t i = 0; i < list.count; i++) {
        if (frames[i].in_libc || frames[i].in_library)
            *end++ = frames[i].in_libc ? LIBC_MARK : LIBRARY_MARK;
        /* A symbol can hold any byte. */
        for (const char *at = frames[i].name; *at; at++)
            *end++ = (char)((uint8_t)*at < ' ' ? '?' : *at);
        *end++ = '\n';
    }
    *end = '\0';
}

static struct found_name mapping_name(void *context, uint32_t pid, uint64_t address)
{
    struct live_host *host = context;
    struct found_name name;
    symbols_name_mapping(host->symbols, pid, address, name.text, sizeof(name.text));
    return name;
}

static uint32_t ask_socket(void *context, uint64_t socket, const struct trace_flow *flow)
{
    return probes_ask(((struct live_host *)context)->probes, socket, flow);
}

static void list_sockets(void *context, void (*take)(void *taker, const struct open_socket *socket),
                         void *taker)
{
    const struct live_host *host = context;
    open_sockets_list(host->probes->tasks, host->process_bits, take, taker);
}

static struct wire_stamp nic_arrival(void *context, const struct trace_packet *event,
                                     int64_t software_ns)
{
    return nics_arrival(((struct live_host *)context)->nics, event, software_ns);
}

static struct wire_stamp nic_departure(void *context, const struct trace_wire *event,
                                       int64_t software_ns)
{
    return nics_departure(((struct live_host *)context)->nics, event, software_ns);
}

static struct wall_clock wall_clock(void *context)
{
    struct timebase *clock = &((struct live_host *)context)->clock;
    timebase_retie(clock);
    struct wall_clock now = {clock->tie.monotonic_ns, clock->realtime_offset_ns,
                             clock->stepped ? clock->step_after_ns : 0,
                             clock->stepped ? clock->step_before_ns : 0};
    clock->stepped = false;
    return now;
}

static void tell_offsets(void *context, uint32_t pid, const struct runtime_offsets *offsets)
{
    probes_set_runtime(((struct live_host *)context)->probes, pid, offsets);
}

static void tell_unsupported(void *context, const char *cause, const char *remedy)
{
    sink_note(((struct live_host *)context)->sink, NOTE_WARNING, "%s; %s", cause, remedy);
}

bool live_host_open(struct live_host *host)
{
    host->symbols = symbols_new();
    host->runtimes = runtimes_new(all_runtimes, host->symbols,
                                  (struct runtimes_listener){tell_offsets, tell_unsupported, host});
    return host->symbols && host->runtimes;
}

void live_host_close(struct live_host *host)
{
    runtimes_free(host->runtimes);
    symbols_free(host->symbols);
}

struct lookups live_host_lookups(struct live_host *host)
{
    return (struct lookups){.context = host,
                            .thread_name = thread_name,
                            .container = container,
                            .idle_state_name = idle_state_name,
                            .note_process = note_process,
                            .forget_process = forget_process,
                            .unwind = unwind,
                            .mapping_name = mapping_name,
                            .note_stack = note_stack,
                            .ask_socket = ask_socket,
                            .list_sockets = list_sockets,
                            .nic_arrival = nic_arrival,
                            .nic_departure = nic_departure,
                            .wall_clock = wall_clock};
}

#include "answers.h"

#include <stdio.h>
#include <string.h>

#define PAGE_BYTES 4096

static struct answer about(const char *name, uint64_t first, uint64_t second)
{
    struct answer answer = {.question.about = {first, second}};
    snprintf(answer.question.name, sizeof(answer.question.name), "%s", name);
    return answer;
}

static struct answer settled(struct answers *answers, struct answer answer)
{
    /* What follows a name is whatever the stack held. */
    size_t length = strlen(answer.name.text);
    memset(answer.name.text + length, 0, sizeof(answer.name.text) - length);
    answers->settle(answers, &answer);
    return answer;
}

static const struct lookups *live_of(void *context)
{
    return ((struct answers *)context)->live;
}

static struct found_name thread_name(void *context, uint32_t tid)
{
    const struct lookups *live = live_of(context);
    struct answer answer = about("thread_name", tid, 0);
    if (live)
        answer.name = live->thread_name(live->context, tid);
    return settled(context, answer).name;
}

static struct found_name container(void *context, uint32_t pid, int64_t now_ns)
{
    const struct lookups *live = live_of(context);
    struct answer answer = about("container", pid, 0);
    if (live)
        answer.name = live->container(live->context, pid, now_ns);
    return settled(context, answer).name;
}

static struct found_name idle_state_name(void *context, uint32_t state)
{
    const struct lookups *live = live_of(context);
    struct answer answer = about("idle_state", state, 0);
    if (live)
        answer.name = live->idle_state_name(live->context, state);
    return settled(context, answer).name;
}

static void note_process(void *context, uint32_t pid)
{
    const struct lookups *live = live_of(context);
    if (live)
        live->note_process(live->context, pid);
}

static void forget_process(void *context, uint32_t pid)
{
    const struct lookups *live = live_of(context);
    if (live)
        live->forget_process(live->context, pid);
}

/* Older captures have one line, as "usleep < handle". */
static void split_line(char *text)
{
    for (char *joint; (joint = strstr(text, " < ")) != NULL;) {
        const char *next = joint + strlen(starts_with(joint, " < ... < ") ? " < ... < " : " < ");
        *joint = '\n';
        memmove(joint + 1, next, strlen(next) + 1);
    }
    memcpy(text + strlen(text), "\n", 2);
}

/* One question for each piece of the text that a name can hold, up to one that is not full. */
static void unwind(void *context, const struct trace_stack *stack, struct found_stack *out)
{
    const struct lookups *live = live_of(context);
    const size_t room = sizeof(((struct found_name *)0)->text) - 1;
    if (live)
        live->unwind(live->context, stack, out);
    size_t at = 0, length = room;
    for (uint64_t piece = 0; length == room; piece++, at += length) {
        struct answer answer =
            about("stack", piece << 32 | stack->header.tid, stack->header.time_ns);
        if (live)
            memcpy(answer.name.text, out->text + at, strnlen(out->text + at, room));
        answer = settled(context, answer);
        length = strnlen(answer.name.text, min_size(room, sizeof(out->text) - 1 - at));
        memcpy(out->text + at, answer.name.text, length);
    }
    out->text[at] = '\0';
    if (at && at <= room && !strchr(out->text, '\n'))
        split_line(out->text);
}

static struct found_name mapping_name(void *context, uint32_t pid, uint64_t address)
{
    const struct lookups *live = live_of(context);
    struct answer answer = about("mapping", pid, address / PAGE_BYTES);
    if (live)
        answer.name = live->mapping_name(live->context, pid, address);
    return settled(context, answer).name;
}

static void note_stack(void *context, const struct trace_stack *stack)
{
    const struct lookups *live = live_of(context);
    if (live)
        live->note_stack(live->context, stack);
}

static uint32_t ask_socket(void *context, uint64_t socket, const struct trace_flow *flow)
{
    const struct lookups *live = live_of(context);
    struct answer answer =
        about("socket", socket, (uint64_t)flow->local_port << 16 | flow->remote_port);
    if (live)
        answer.numbers[0] = live->ask_socket(live->context, socket, flow);
    return (uint32_t)settled(context, answer).numbers[0];
}

static void keep_socket(void *sockets, const struct open_socket *socket)
{
    buffer_add(sockets, socket, sizeof(*socket));
}

/* One question for each place in the list, up to one that has no socket. */
static void list_sockets(void *context, void (*take)(void *taker, const struct open_socket *socket),
                         void *taker)
{
    const struct lookups *live = live_of(context);
    struct buffer sockets = {0};
    if (live)
        live->list_sockets(live->context, keep_socket, &sockets);
    for (size_t i = 0;; i++) {
        struct answer answer = about("open_socket", i, 0);
        answer.numbers[0] = i < sockets.size / sizeof(answer.socket);
        if (sockets.data && answer.numbers[0])
            answer.socket = ((const struct open_socket *)sockets.data)[i];
        answer = settled(context, answer);
        if (!answer.numbers[0])
            break;
        take(taker, &answer.socket);
    }
    buffer_free(&sockets);
}

static struct wire_stamp settled_stamp(void *context, struct answer answer, struct wire_stamp stamp)
{
    answer.numbers[0] = stamp.ns;
    answer.numbers[1] = stamp.bound_ns;
    answer.numbers[2] = stamp.is_missing;
    answer = settled(context, answer);
    return (struct wire_stamp){answer.numbers[0], (uint32_t)answer.numbers[1], answer.numbers[2]};
}

static struct wire_stamp nic_arrival(void *context, const struct trace_packet *event,
                                     int64_t software_ns)
{
    const struct lookups *live = live_of(context);
    return settled_stamp(context, about("nic_arrival", event->skb, event->header.time_ns),
                         live ? live->nic_arrival(live->context, event, software_ns)
                              : (struct wire_stamp){0});
}

static struct wire_stamp nic_departure(void *context, const struct trace_wire *event,
                                       int64_t software_ns)
{
    const struct lookups *live = live_of(context);
    return settled_stamp(context, about("nic_departure", event->skb, event->header.time_ns),
                         live ? live->nic_departure(live->context, event, software_ns)
                              : (struct wire_stamp){0});
}

static struct wall_clock wall_clock(void *context)
{
    const struct lookups *live = live_of(context);
    struct wall_clock clock = live ? live->wall_clock(live->context) : (struct wall_clock){0};
    struct answer answer = about("wall_clock", 0, 0);
    _Static_assert(sizeof(clock) == sizeof(answer.numbers), "it is kept as four numbers");
    memcpy(answer.numbers, &clock, sizeof(clock));
    answer = settled(context, answer);
    memcpy(&clock, answer.numbers, sizeof(clock));
    return clock;
}

struct lookups answers_lookups(struct answers *answers)
{
    /* With no names, so that a new lookup does not compile until it is here too. */
    return (struct lookups){answers,       thread_name,    container,    idle_state_name,
                            note_process,  forget_process, unwind,       mapping_name,
                            note_stack,    ask_socket,     list_sockets, nic_arrival,
                            nic_departure, wall_clock};
}

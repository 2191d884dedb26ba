#include <stdlib.h>

#include "sources/ping/pinger_state.h"
#include "sources/ping/protocol.h"

static int add_channel(struct pinger *pinger, size_t flow, struct error *err)
{
    const struct ping_settings *settings = pinger->crew->settings;
    const struct dialled *dialled = pinger->crew->dialled;
    struct channel *channel = &pinger->channels[pinger->channel_count++];
    channel->watch =
        (struct watch){.owner = channel, .fd = dialled->fds[flow], .wanted = WANT_READ};
    channel->flow = (uint16_t)flow;
    channel->token = dialled->first_token + flow;
    channel->wire.fd = dialled->fds[flow];
    channel->wire.nic = nic_wants(pinger->crew->hw);
    channel->wire.is_stream = settings->transport == TRANSPORT_TCP;
    /* The peer numbers a stream's messages by counting its bytes, greeting and all. */
    channel->next_send = channel->next_reply = greeting_messages(settings->bytes);
    if (!channel->wire.is_stream && !datagrams_init(&channel->datagrams, settings->bytes,
                                                    settings->depth, dialled->round_trip_ns))
        return fail_memory(err);
    int code = poller_add(&pinger->tools.poller, &channel->watch);
    return code ? fail(err, code, "cannot watch a socket: %s; use fewer --connections",
                       strerror(-code))
                : 0;
}

static int prepare(struct pinger *pinger, struct error *err)
{
    const struct ping_settings *settings = pinger->crew->settings;
    size_t most = settings->connections / settings->threads + 1;
    pinger->tools.peer = pinger->crew->dialled->name.text;
    pinger->tools.err = &pinger->status.err;
    pinger->tools.log = pinger->status.log = event_log_new((uint8_t)pinger->index);
    pinger->channels = alloc_touched(most * sizeof(struct channel));
    pinger->turns = alloc_touched(most * sizeof(struct channel *));
    if (!payload_init(&pinger->tools.payload, settings->bytes) || !pinger->tools.log ||
        !pinger->channels || !pinger->turns)
        return fail_memory(err);

    int code = poller_open(&pinger->tools.poller, err);
    if (!code)
        code = bell_open(&pinger->status.collected, err);
    for (size_t flow = pinger->index; !code && flow < settings->connections;
         flow += settings->threads)
        code = add_channel(pinger, flow, err);
    if (code)
        return code;
    pinger->stop_watch = (struct watch){.fd = stop_bell()->fd, .wanted = WANT_READ};
    poller_add(&pinger->tools.poller, &pinger->stop_watch);
    if (settings->wait == WAIT_SPIN && pinger->channel_count == 1)
        poller_favour(&pinger->tools.poller, &pinger->channels[0].watch);
    return 0;
}

int pinger_new(struct crew *crew, size_t index, struct pinger **out, struct error *err)
{
    struct pinger *pinger = alloc_touched(sizeof(*pinger));
    if (!pinger)
        return fail_memory(err);
    pinger->crew = crew;
    pinger->index = index;
    pinger->tools.poller.fd = pinger->status.collected.fd = -1;
    int code = prepare(pinger, err);
    if (code)
        pinger_free(pinger);
    else
        *out = pinger;
    return code;
}

int pinger_start_stamps(struct pinger *pinger)
{
    int code = 0;
    for (size_t i = 0; i < pinger->channel_count && !code; i++)
        code = wire_start_stamps(&pinger->channels[i].wire, false);
    return code;
}

int pinger_start(struct pinger *pinger, int cpu, struct error *err)
{
    return thread_start(&pinger->thread, "whylate-ping", cpu, pinger_run, pinger, err);
}

struct pinger_status *pinger_status(struct pinger *pinger)
{
    return &pinger->status;
}

void pinger_free(struct pinger *pinger)
{
    if (!pinger)
        return;
    thread_join(&pinger->thread);
    for (size_t i = 0; i < pinger->channel_count; i++)
        datagrams_free(&pinger->channels[i].datagrams);
    poller_close(&pinger->tools.poller);
    bell_close(&pinger->status.collected);
    payload_free(&pinger->tools.payload);
    free(pinger->tools.log);
    free(pinger->channels);
    free(pinger->turns);
    free(pinger);
}

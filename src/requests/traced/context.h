/* What the parts of this folder share. */
#pragma once

#include "requests/holders/holders.h"
#include "requests/pool.h"
#include "requests/trace_settings.h"

struct traffic_context {
    /* Given to traffic_new(): */
    const struct trace_settings *settings;
    const struct source_context *source;
    const struct lookups *host;
    const struct matcher *matcher;
    struct activity *activity;
    struct consumer *consumer; /* NULL without --feed */
    struct trace_tables *tables;
    const char *readable_hook; /* its name, for the raw view */
    int64_t started_ns;
    int64_t clock_offset_ns; /* from the kernel's clock to this process's */
    bool follows_all_processes;
    bool has_nics; /* with hardware stamps */

    /* Made by it: */
    const struct sink *sink;
    struct names *names;
    struct request_pool *pool;
    struct holders *holders;
    struct listeners *listeners;
    struct sockets *sockets;
    struct connections *connections;
    struct calls *calls;
    struct packets *packets;
    struct payloads *payloads;
    struct sampling *sampling;
    struct reactions *reactions; /* NULL unless they are timed */
    struct tls_sessions *tls;    /* NULL without --tls */
    struct tcp *tcp;
    struct udp *udp;
};

static inline bool is_marked(const struct traffic_context *context, uint32_t mark)
{
    return context->settings->has_mark && mark == context->settings->mark;
}

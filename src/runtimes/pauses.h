/* Where each runtime's pauses can be seen by uprobes. None lies on the path of every request. */
#pragma once

#include "model/cause.h"

enum pause_kind {
    PAUSE_CPYTHON,
    PAUSE_HOTSPOT,
    PAUSE_HOTSPOT_OPERATION, /* no pause: it is passed inside one, and says what that is for */
    PAUSE_V8,
    PAUSE_V8_MARKING,
    PAUSE_V8_MARKING_START,
    PAUSE_KINDS,
};

/* Two USDT markers, or else the starts of two functions. */
struct pause_ends {
    const char *provider; /* NULL for functions */
    const char *begin, *end;
    bool ends_by_returning; /* in place of `end` */
};

struct pause_probe {
    const char *runtime;
    const char *export;          /* how a symbol starts that only the runtime's own file exports */
    struct pause_ends places[2]; /* the first that the file has is used */
    const char *if_absent;       /* ends a sentence that begins with the file's name; or NULL */
    enum reason reason;
    bool stops_all;
    int64_t margin_ns; /* as in struct pause */
};

const struct pause_probe *pause_probe(enum pause_kind kind);

#define HOTSPOT_EVALUATE "_ZN12VM_Operation8evaluateEv"

/* From the symbol of a class's virtual table: "ThreadDump". NULL unless it is a VM operation's. */
const char *hotspot_operation_of(const char *symbol);

struct pause_label {
    char text[128];
    enum reason reason;
};

/* `operation` is NULL if none was seen, and empty for a collection of unknown kind. */
struct pause_label hotspot_label(const char *operation, int64_t stopping_ns, int64_t total_ns);

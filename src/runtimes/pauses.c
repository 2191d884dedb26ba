#include "runtimes/pauses.h"

#include <ctype.h>
#include <stdio.h>

#include "base/names.h"

#define HOTSPOT "Java (HotSpot)"
#define V8_GC "v8::internal::GCTracer::"
#define SLOW_TO_STOP_NS MILLISECOND

static const struct pause_probe probes[PAUSE_KINDS] = {
    [PAUSE_CPYTHON] =
        {"CPython",
         "Py_Initialize",
         {{"python", "gc__start", "gc__done", false}},
         "was built without USDT markers, so its garbage collections are found by "
         "sampling, and those under some 10 ms may count as 'app_work' or 'app_sleep'.",
         REASON_STOP,
         .stops_all = true},
    /* The threads are restarted after its end. */
    [PAUSE_HOTSPOT] = {HOTSPOT,
                       "JVM_GC",
                       {{NULL, "SafepointSynchronize::begin", "SafepointSynchronize::end", false},
                        {"hotspot", "safepoint__begin", "safepoint__end", false}},
                       "has neither symbols nor USDT markers, so its safepoints and garbage "
                       "collections count as 'app_sleep'; use a build that is not stripped.",
                       REASON_SAFEPOINT,
                       .stops_all = true,
                       .margin_ns = 500 * MICROSECOND},
    [PAUSE_HOTSPOT_OPERATION] = {HOTSPOT,
                                 "JVM_GC",
                                 {{NULL, HOTSPOT_EVALUATE, NULL, false},
                                  {"hotspot", "gc__begin", NULL, false}}},
    /* Each thread that runs JavaScript has a heap of its own, so no other stops. */
    [PAUSE_V8] = {"V8",
                  "_ZN2v87Isolate",
                  {{NULL, V8_GC "StartObservablePause", V8_GC "StopObservablePause", false},
                   {NULL, V8_GC "Start", V8_GC "Stop", false}},
                  "is a stripped or unknown version of V8, so its garbage collections count as "
                  "'app_work'; the builds of nodejs.org can be probed.",
                  REASON_STOP},
    [PAUSE_V8_MARKING] = {"V8",
                          "_ZN2v87Isolate",
                          {{NULL, "v8::internal::IncrementalMarking::Step",
                            V8_GC "AddIncrementalMarkingStep", false}},
                          .reason = REASON_ASSIST},
    [PAUSE_V8_MARKING_START] = {"V8",
                                "_ZN2v87Isolate",
                                {{NULL, "v8::internal::Heap::StartIncrementalMarking", NULL, true}},
                                .reason = REASON_ASSIST},
};

const struct pause_probe *pause_probe(enum pause_kind kind)
{
    return &probes[kind];
}

const char *hotspot_operation_of(const char *symbol)
{
    if (!starts_with(symbol, "_ZTV"))
        return NULL;
    symbol += strlen("_ZTV");
    symbol += strspn(symbol, "0123456789");
    return starts_with(symbol, "VM_") ? symbol + strlen("VM_") : NULL;
}

/* "G1CollectForAllocation" and "ZMarkStart" are; "GC_HeapInspection" and "Zombie" are not. */
static bool is_collection(const char *operation)
{
    static const char *const parts[] = {"Collect", "G1", "CGC", "CMS", "ParallelGC", "Shenandoah"};
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
        if (strstr(operation, parts[i]))
            return true;
    return !*operation || (strchr("XZ", *operation) && isupper((unsigned char)operation[1]));
}

struct pause_label hotspot_label(const char *operation, int64_t stopping_ns, int64_t total_ns)
{
    struct pause_label label = {HOTSPOT, REASON_SAFEPOINT};
    if (operation && stopping_ns >= SLOW_TO_STOP_NS && stopping_ns * 2 > total_ns)
        operation = "time to safepoint";
    else if (operation && is_collection(operation))
        label.reason = REASON_STOP;
    if (operation && *operation)
        snprintf(label.text, sizeof(label.text), HOTSPOT ": %s", operation);
    return label;
}

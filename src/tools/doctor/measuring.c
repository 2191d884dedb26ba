/* What can be measured without privilege. */
#include <linux/net_tstamp.h>
#include <stdlib.h>
#include <string.h>

#include "clock/timebase.h"
#include "net/net.h"
#include "protocols/hpack.h"
#include "sources/import/import.h"
#include "tools/doctor/checks.h"

static void check_counter(struct doctor *doctor)
{
    struct timebase timebase;
    struct error why_not;
    timebase_calibrate(&timebase, &why_not);
    doctor_begin(doctor, SECTION_MEASURING, "cycle_counter", "cycle counter");
    if (timebase.uses_counter) {
        doctor_report(doctor, FINDING_OK, "%s at %.0f MHz", timebase_name(&timebase),
                      (double)timebase_hz(&timebase) / 1e6);
        return;
    }
    if (getenv("WHYLATE_CLOCK"))
        doctor_remedy(doctor, "unset WHYLATE_CLOCK");
    else if (doctor_is_virtual(doctor))
        doctor_remedy(doctor,
                      "have the hypervisor pass on a steady counter (QEMU: -cpu host,+invtsc)");
    else
        doctor_remedy(doctor,
                      "see why the kernel distrusts it: dmesg | grep -i -e tsc -e clocksource");
    doctor_report(doctor, FINDING_MISSING, "%s, so times come from the slower system clock",
                  why_not.text);
}

static void check_socket_stamps(struct doctor *doctor)
{
    /* Not arrivals: asking for those would switch them on for the whole machine. */
    int flags = SOF_TIMESTAMPING_TX_SOFTWARE | SOF_TIMESTAMPING_SOFTWARE | SOF_TIMESTAMPING_OPT_ID |
                SOF_TIMESTAMPING_OPT_TSONLY;
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    int code = fd < 0 ? last_error() : net_set_option(fd, SOL_SOCKET, SO_TIMESTAMPING, flags);
    net_close(&fd);
    doctor_begin(doctor, SECTION_MEASURING, "socket_stamps", "socket stamps");
    if (!code) {
        doctor_report(doctor, FINDING_OK, "ping can tell the network's time from each host's");
        return;
    }
    doctor_remedy(doctor, "run outside the sandbox or emulator that refuses SO_TIMESTAMPING");
    doctor_report(doctor, FINDING_MISSING, "refused (%s), so ping cannot see into the kernel",
                  strerror(-code));
}

static void check_queue_waits(struct doctor *doctor)
{
    struct file_text counts = doctor_read(doctor, "/proc/thread-self/schedstat");
    doctor_begin(doctor, SECTION_MEASURING, "run_queue_waits", "run-queue waits");
    if (counts.text[0] && strcmp(counts.text, "0 0 0") != 0) {
        doctor_report(doctor, FINDING_OK, "ping can see preemption without privilege");
        return;
    }
    doctor_remedy(doctor, "use a kernel built with CONFIG_SCHED_INFO, or 'ping --stamps trace'");
    doctor_report(doctor, FINDING_MISSING, "not counted, so ping alone cannot see preemption");
}

static void check_steal(struct doctor *doctor)
{
    doctor_begin(doctor, SECTION_MEASURING, "steal_time", "steal time");
    struct file_text times = doctor_read(doctor, "/proc/stat");
    /* The first line's eighth figure; the seven before it are the rest of the time. */
    uint64_t total = 0, stolen = 0;
    char *at = times.text + strcspn(times.text, " ");
    for (int field = 0; field < 8; field++) {
        stolen = strtoull(at, &at, 10);
        total += stolen;
    }
    if (stolen && total) {
        doctor_report(doctor, FINDING_OK,
                      "reported: the hypervisor took %.2g%% of CPU time since boot",
                      100 * (double)stolen / (double)total);
    } else if (doctor_is_virtual(doctor)) {
        doctor_remedy(doctor, "have the hypervisor report it (QEMU: -cpu host,+kvm-steal-time)");
        doctor_report(doctor, FINDING_NOTE,
                      "none since boot; if this hypervisor hides it, its pauses look like app_work "
                      "or unknown");
    } else {
        doctor_report(doctor, FINDING_OK, "none, and no sign of a hypervisor");
    }
}

static void check_import(struct doctor *doctor)
{
    struct label missing = import_missing_libraries();
    doctor_begin(doctor, SECTION_MEASURING, "import", "import");
    if (!missing.text[0]) {
        doctor_report(doctor, FINDING_OK, "reads captures, and gzip and zstd files");
        return;
    }
    doctor_remedy(doctor,
                  "install libpcap-dev, zlib1g-dev and libzstd-dev, then build whylate again");
    doctor_report(doctor, FINDING_MISSING, "this build lacks %s, so some files cannot be read",
                  missing.text);
}

static void check_http2(struct doctor *doctor)
{
    doctor_begin(doctor, SECTION_MEASURING, "http2", "HTTP/2 names");
    if (hpack_is_built()) {
        doctor_report(doctor, FINDING_OK, "reads the headers of HTTP/2 and gRPC");
        return;
    }
    doctor_remedy(doctor, "install libnghttp2-dev, then build whylate again");
    doctor_report(doctor, FINDING_MISSING,
                  "this build lacks libnghttp2, so HTTP/2 and gRPC requests have no names");
}

static void check_charts(struct doctor *doctor)
{
    doctor_begin(doctor, SECTION_MEASURING, "charts", "HTML charts");
#ifdef WHYLATE_HAS_CHARTS
    doctor_report(doctor, FINDING_OK, "uPlot is built in, for 'whylate report --html'");
#else
    doctor_remedy(doctor, "install npm, then build whylate again");
    doctor_report(doctor, FINDING_MISSING, "this build lacks uPlot, so pages have only tables");
#endif
}

void check_measuring(struct doctor *doctor)
{
    check_counter(doctor);
    check_socket_stamps(doctor);
    check_queue_waits(doctor);
    check_steal(doctor);
    check_charts(doctor);
    check_import(doctor);
    check_http2(doctor);
}

#include "clock/phc.h"

#include <fcntl.h>
#include <linux/ptp_clock.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "clock/system.h"

#define BRACKETS 5
#define TRIES 4
/* The kernel gives no error for a latched pair. This allows for a bus's asymmetry. */
#define PRECISE_BOUND_NS 100
#define SECONDS_MAX (INT64_C(1) << 32)

/* The NIC's clock against CLOCK_REALTIME, the one clock that every method and kernel offers. */
struct crossing {
    int64_t realtime_ns, nic_ns, bound_ns;
};

static int64_t to_ns(const struct ptp_clock_time *time)
{
    return time->sec < 0 || time->sec >= SECONDS_MAX ? -1 : time->sec * SECOND + time->nsec;
}

static void keep_narrowest(struct crossing *best, const struct ptp_clock_time bracket[3])
{
    int64_t before = to_ns(&bracket[0]), width = to_ns(&bracket[2]) - before;
    if (before > 0 && width >= 0 && width / 2 + 1 < best->bound_ns)
        *best = (struct crossing){before + width / 2, to_ns(&bracket[1]), width / 2 + 1};
}

static int cross(int fd, enum phc_method method, struct crossing *best)
{
    *best = (struct crossing){.nic_ns = -1, .bound_ns = INT64_MAX};
    if (method == PHC_PRECISE) {
        struct ptp_sys_offset_precise pair = {0};
        if (ioctl(fd, PTP_SYS_OFFSET_PRECISE, &pair) != 0)
            return last_error();
        *best = (struct crossing){to_ns(&pair.sys_realtime), to_ns(&pair.device), PRECISE_BOUND_NS};
    } else if (method == PHC_EXTENDED) {
        struct ptp_sys_offset_extended brackets = {.n_samples = BRACKETS};
        if (ioctl(fd, PTP_SYS_OFFSET_EXTENDED, &brackets) != 0)
            return last_error();
        for (size_t i = 0; i < BRACKETS; i++)
            keep_narrowest(best, brackets.ts[i]);
    } else {
        struct ptp_sys_offset chain = {.n_samples = BRACKETS};
        if (ioctl(fd, PTP_SYS_OFFSET, &chain) != 0)
            return last_error();
        for (size_t i = 0; i < BRACKETS; i++)
            keep_narrowest(best, &chain.ts[2 * i]);
    }
    return best->nic_ns < 0 ? -ERANGE : 0;
}

static int sample_once(int fd, enum phc_method method, struct nic_sample *sample)
{
    struct crossing crossing;
    struct clock_offset before = system_clock_offset(realtime_now);
    int code = cross(fd, method, &crossing);
    if (code)
        return code;
    struct clock_offset raw = system_clock_offset(raw_now);
    struct clock_offset after = system_clock_offset(realtime_now);
    if (llabs(after.ns - before.ns) > before.bound_ns + after.bound_ns)
        return -EBUSY; /* CLOCK_REALTIME was stepped meanwhile */
    const struct clock_offset *offset = before.bound_ns < after.bound_ns ? &before : &after;
    int64_t monotonic_ns = crossing.realtime_ns - offset->ns;
    *sample = (struct nic_sample){monotonic_ns, monotonic_ns + raw.ns, crossing.nic_ns,
                                  crossing.bound_ns + offset->bound_ns};
    return 0;
}

/* A reading that was interrupted, or found the device busy, is taken again. */
static int sample_by(int fd, enum phc_method method, int64_t enough_ns, struct nic_sample *best)
{
    int code = 0;
    best->bound_ns = INT64_MAX;
    for (int i = 0; i < TRIES && best->bound_ns > enough_ns && (!code || code == -EBUSY); i++) {
        struct nic_sample sample;
        code = sample_once(fd, method, &sample);
        if (!code && sample.bound_ns < best->bound_ns)
            *best = sample;
    }
    return best->bound_ns == INT64_MAX ? code : 0;
}

int phc_sample(struct phc *phc, struct nic_sample *sample)
{
    int code = sample_by(phc->fd, phc->method, 2 * phc->usual_bound_ns, sample);
    if (!code)
        phc->usual_bound_ns = min_i64(sample->bound_ns, phc->usual_bound_ns * 9 / 8 + 1);
    return code;
}

/* A latched pair states no error, so it is believed only if it agrees with a bracket. */
static bool precise_agrees(const struct phc *phc, const struct nic_sample *bracket)
{
    struct nic_sample pair;
    if (sample_by(phc->fd, PHC_PRECISE, 0, &pair) != 0)
        return false;
    int64_t elapsed = pair.raw_ns - bracket->raw_ns;
    return llabs(pair.nic_ns - bracket->nic_ns - elapsed) <=
           pair.bound_ns + bracket->bound_ns + elapsed / 1000 + MICROSECOND;
}

static int choose_method(struct phc *phc)
{
    struct nic_sample sample;
    phc->method = PHC_EXTENDED;
    int code = sample_by(phc->fd, phc->method, 0, &sample);
    if (code) {
        phc->method = PHC_BASIC;
        code = sample_by(phc->fd, phc->method, 0, &sample);
    }
    if (code)
        return code;
    phc->usual_bound_ns = sample.bound_ns;
    if (precise_agrees(phc, &sample))
        phc->method = PHC_PRECISE;
    return 0;
}

int phc_open(struct phc *phc, int index, struct error *err)
{
    char path[32];
    snprintf(path, sizeof(path), "/dev/ptp%d", index);
    *phc = (struct phc){.fd = open(path, O_RDONLY | O_CLOEXEC), .index = index};
    int code = phc->fd < 0 ? last_error() : choose_method(phc);
    if (!code)
        return 0;
    phc_close(phc);
    return fail(err, code, "cannot read %s: %s%s", path, strerror(-code),
                code == -EACCES || code == -EPERM ? "; run as root, or give this user read access"
                : code == -ENOENT                 ? "; in a container, pass the device in"
                                                  : "");
}

void phc_close(struct phc *phc)
{
    if (phc->fd >= 0)
        close(phc->fd);
    phc->fd = -1;
}

int64_t phc_now(const struct phc *phc)
{
    /* clock_gettime(2) gives this formula for the clock of a descriptor. */
    clockid_t clock = (clockid_t)(~(unsigned)phc->fd << 3 | 3);
    struct timespec now;
    return clock_gettime(clock, &now) == 0 && now.tv_sec < SECONDS_MAX
               ? now.tv_sec * SECOND + now.tv_nsec
               : -1;
}

const char *phc_method_name(enum phc_method method)
{
    static const char *const names[] = {"precise", "extended", "basic"};
    return names[method];
}

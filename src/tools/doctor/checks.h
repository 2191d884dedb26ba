/* What the doctor's checks share: reading the machine's files, and recording findings. */
#pragma once

#include <glob.h>

#include "model/checkup.h"
#include "tools/doctor/machine.h"

#define CPU_DIRECTORY "/sys/devices/system/cpu"

struct doctor {
    const struct machine *machine;
    struct checkup *checkup;
    struct check_result draft; /* the check under way */
};

/* A small file without its final newline; empty if it cannot be read. */
struct file_text {
    char text[4096];
};

struct file_text doctor_read(const struct doctor *doctor, const char *path);
/* `directory` comes from doctor_list(), and so already has the root. */
struct file_text doctor_read_in(const char *directory, const char *name);
bool doctor_has(const struct doctor *doctor, const char *pattern);
/* Release with globfree(). */
glob_t doctor_list(const struct doctor *doctor, const char *pattern);
bool doctor_is_virtual(const struct doctor *doctor);
bool doctor_kernel_at_least(const struct doctor *doctor, long major, long minor);

/* A check is begun, may be given a remedy, and is recorded by its conclusion. */
void doctor_begin(struct doctor *doctor, enum checkup_section section, const char *check,
                  const char *title);
void doctor_subject(struct doctor *doctor, const char *subject);
void doctor_remedy(struct doctor *doctor, const char *format, ...) PRINTF_LIKE(2, 3);
void doctor_report(struct doctor *doctor, enum finding_status status, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Adds to a list with commas, if it fits. */
void list_add(char *list, size_t capacity, const char *format, ...) PRINTF_LIKE(3, 4);

void check_measuring(struct doctor *doctor);
void check_tracing(struct doctor *doctor);
void check_runtimes(struct doctor *doctor);
void check_settings(struct doctor *doctor);
void check_interfaces(struct doctor *doctor);
int ask_ethtool(const char *name, void *request);

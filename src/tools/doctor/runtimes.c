/* Which language runtimes whylate can look inside, and which running processes have another. */
#include "runtimes/runtimes.h"
#include "proc/procfs.h"
#include "tools/doctor/checks.h"

#ifdef WHYLATE_HAS_LIBDW

static void report_unsupported(void *doctor, const char *cause, const char *remedy)
{
    doctor_begin(doctor, SECTION_TRACING, "runtime", "runtime");
    doctor_remedy(doctor, "%s", remedy);
    doctor_report(doctor, FINDING_NOTE, "%s", cause);
}

void check_runtimes(struct doctor *doctor)
{
    char list[256] = "";
    for (const struct runtime *const *each = all_runtimes; *each; each++)
        list_add(list, sizeof(list), "%s %s", (*each)->name, (*each)->versions);
    if (!list[0])
        return;
    doctor_begin(doctor, SECTION_TRACING, "runtimes", "runtimes");
    doctor_report(doctor, FINDING_OK, "looks inside %s", list);

    struct symbols *symbols = symbols_new();
    struct runtimes *runtimes = runtimes_new(
        all_runtimes, symbols,
        (struct runtimes_listener){.tell_unsupported = report_unsupported, .context = doctor});
    /* A machine that a test made up has no processes. */
    DIR *processes = symbols && runtimes && !doctor->machine->root[0] ? opendir("/proc") : NULL;
    for (uint32_t pid; (pid = next_pid(processes)) != 0; runtimes_forget_process(runtimes, pid))
        runtimes_note_process(runtimes, pid);
    if (processes)
        closedir(processes);
    runtimes_free(runtimes);
    symbols_free(symbols);
}

#else

void check_runtimes(struct doctor *doctor)
{
    (void)doctor;
}

#endif

#include "tools/doctor/doctor.h"

#include "tools/doctor/checks.h"

const struct machine this_machine = {
    .root = "",
    .ask_interface = ask_ethtool,
    .probe_tracer = trace_probe,
};

void doctor_check(const struct machine *machine, struct checkup *checkup)
{
    struct doctor doctor = {.machine = machine, .checkup = checkup};
    check_measuring(&doctor);
    check_tracing(&doctor);
    check_runtimes(&doctor);
    check_settings(&doctor);
    check_interfaces(&doctor);
}

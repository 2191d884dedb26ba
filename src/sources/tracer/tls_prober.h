/* Places the uprobes of --tls, one process at a time, so that no other pays for them. */
#pragma once

#include "kernel/probes.h"
#include "model/record.h"

struct tls_prober;

/* Probes the processes that have all of `bits`, unless that is 0. `probes` must outlive it. */
int tls_prober_open(const struct probes *probes, uint8_t bits, struct tls_prober **out,
                    struct error *err);
void tls_prober_close(struct tls_prober *prober);
/* For a process that has been forked to run the command, and still waits. Before any tick. */
void tls_prober_add_command(struct tls_prober *prober, uint32_t pid, char **command);
/* Asks for a look at what the process has mapped by now. */
void tls_prober_want(struct tls_prober *prober, uint32_t pid);
/* Starts those looks on another thread, since the kernel is slow over each probe. Tells of trouble.
 */
void tls_prober_tick(struct tls_prober *prober, const struct sink *sink);

/* Charges a stage of a Go program's request with what its goroutine did, or waited for. */
#pragma once

#include "activity/causes.h"
#include "requests/holders/holders.h"

/* As charge_program(). False, with nothing charged, unless one goroutine held the request. */
bool go_charge_program(struct charges *charges, const struct held_request *request,
                       uint32_t reader_tid, uint32_t sender_tid, struct span window,
                       int64_t *unheld_ns);
/* As charge_reader(). False, with nothing charged, unless the reader only lacked a thread. */
bool go_charge_reader(struct charges *charges, const struct held_request *request, uint32_t tid,
                      struct span window);

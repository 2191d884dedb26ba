/* Who paid for interrupts, and whether those threads also waited longer for a CPU. */
#ifndef WHYLATE_ANALYSIS_OVERCHARGE_H
#define WHYLATE_ANALYSIS_OVERCHARGE_H

#include "model/audit.h"

/* Fills in the derived fields, and puts the most overcharged first. False if memory ran out. */
bool audit_conclude(struct audit *audit);
void audit_free(struct audit *audit);

#endif

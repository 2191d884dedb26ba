/* Names what a Go program did to itself, where its threads alone show only work or preemption. */
#pragma once

#include "activity/charges.h"
#include "requests/holders/holders.h"

/* Once every stage is charged. */
void go_review(const struct charges *charges, const struct holders *holders);

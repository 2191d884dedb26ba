/* What the name of a Go function, as "net/http.(*conn).serve", says about it. */
#pragma once

#include "base/util.h"

/* Whether a function of that name is part of the runtime or the standard library. */
bool go_is_standard(const char *name);
/* Whether a thread in that function is taken to be in the scheduler, with no goroutine. */
bool go_is_idle(const char *name);
/* Leaves out the directories of its package, if the whole name would not fit. */
void go_write_name(const char *name, char *text, size_t capacity);

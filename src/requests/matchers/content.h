/*
 * Pairs a connection by the protocol that its bytes prove it to speak, whatever its port and age,
 * and by turns until then, or while the framing is lost.
 */
#pragma once

#include "requests/matcher.h"

extern const struct matcher content_matcher;

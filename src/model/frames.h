/* The frames that stand for code that has no name. A next step says how to get one. */
#pragma once

#define FRAME_GENERATED "[generated code]"
#define FRAME_JAVASCRIPT "[JavaScript]"

/* Frames that mean something beyond their names. */
#pragma once

/* For code that has no name. A next step says how to get one. */
#define FRAME_GENERATED "[generated code]"
#define FRAME_JAVASCRIPT "[JavaScript]"

/* As the innermost, these say what a sleep is for. "Thread.sleep" is the start of a name. */
#define FRAME_JAVA_MONITOR "synchronized"
#define FRAME_JAVA_SLEEP "Thread.sleep"
#define FRAME_JAVA_PARK "Unsafe.park"

/* asyncio calls everything through the first. The second is part of the name of each read. */
#define FRAME_ASYNCIO_CALLBACK "Handle._run (asyncio/events.py)"
#define FRAME_ASYNCIO_READ "._read_ready"

# Adds jitter, and what watches other programs from outside: the tracer's evidence and uprobes.
file(GLOB jitter_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/sources/jitter/*.c)
target_sources(whylate_core PRIVATE ${jitter_sources})

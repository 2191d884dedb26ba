# Adds the reader of libwhylate's spans to whylate_core, and uprobes where BPF can be built.
file(GLOB phase_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/sources/phase/*.c)
# It may remove from phase_sources what this build cannot compile.
include(${CMAKE_CURRENT_LIST_DIR}/Uprobes.cmake OPTIONAL)
target_sources(whylate_core PRIVATE ${phase_sources})

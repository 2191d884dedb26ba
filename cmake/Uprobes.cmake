# Adds jitter, and what watches other programs from outside: the tracer's evidence and uprobes.
file(GLOB jitter_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/sources/jitter/*.c)
target_sources(whylate_core PRIVATE ${jitter_sources})

set(phase_dir ${PROJECT_SOURCE_DIR}/src/sources/phase)
list(REMOVE_ITEM phase_sources ${phase_dir}/uprobes.bpf.c)
if(WHYLATE_HAS_BPF)
  embed_bpf(${phase_dir}/uprobes.bpf.c ${phase_dir}/uprobes.c ${phase_dir}/uprobes_abi.h)
  list(REMOVE_ITEM phase_sources ${phase_dir}/prober_absent.c)
else()
  list(FILTER phase_sources EXCLUDE REGEX "/(catalog|code_files|probe_cost|probe_plan|prober|uprobes)\\.c$")
endif()

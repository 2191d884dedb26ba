# Finds the BPF tools and libraries, and says which sources this build leaves out.
# Libraries are linked statically, so that the binary runs when copied alone.
set(WHYLATE_LIBBPF_ROOT "" CACHE PATH "A prefix with libbpf's headers and libbpf.a")
set(WHYLATE_KERNEL_HEADERS /usr/include/${CMAKE_LIBRARY_ARCHITECTURE} CACHE PATH
    "The directory with the target's asm/ headers")
option(WHYLATE_TRACING "Build the tracer if its dependencies are found" ON)

# The prefix can change between runs, so these two are looked for afresh.
unset(LIBBPF_INCLUDE CACHE)
unset(LIBBPF_LIBRARY CACHE)
find_program(BPF_CLANG NAMES clang clang-19 clang-18 clang-17 clang-16 clang-15 clang-14)
find_path(LIBBPF_INCLUDE bpf/libbpf.h HINTS ${WHYLATE_LIBBPF_ROOT}/include)
find_library(LIBBPF_LIBRARY NAMES libbpf.a bpf
             HINTS ${WHYLATE_LIBBPF_ROOT}/lib/${CMAKE_LIBRARY_ARCHITECTURE} ${WHYLATE_LIBBPF_ROOT}/lib)
find_library(LIBDW_LIBRARY NAMES libdw.a dw)
find_library(LIBIBERTY_LIBRARY iberty)
find_library(LIBLZMA_LIBRARY NAMES liblzma.a lzma)
find_library(LIBELF_LIBRARY NAMES libelf.a elf)
find_library(LIBZ_LIBRARY NAMES libz.a z)
find_library(LIBZSTD_LIBRARY NAMES libzstd.a) # newer libelf.a needs it

# With an older one, as on Debian 11 and Ubuntu 22.04, the rest is still built.
set(libbpf_version 0)
if(EXISTS "${LIBBPF_INCLUDE}/bpf/libbpf_version.h")
  file(STRINGS "${LIBBPF_INCLUDE}/bpf/libbpf_version.h" numbers REGEX "LIBBPF_M(AJ|IN)OR_VERSION")
  string(REGEX MATCHALL "[0-9]+" numbers "${numbers}")
  list(JOIN numbers . libbpf_version)
endif()

if(LIBELF_LIBRARY AND LIBZ_LIBRARY)
  set(WHYLATE_HAS_LIBELF ON)
  set(elf_libraries ${LIBELF_LIBRARY} ${LIBZ_LIBRARY} $<$<BOOL:${LIBZSTD_LIBRARY}>:${LIBZSTD_LIBRARY}>)
endif()
if(WHYLATE_TRACING AND WHYLATE_HAS_LIBELF AND BPF_CLANG AND LIBBPF_LIBRARY
   AND libbpf_version VERSION_GREATER_EQUAL 1.1)
  set(WHYLATE_HAS_BPF ON)
  set(left_out_for_bpf "/absent\\.c$")
  return()
endif()

message(STATUS "Building without tracing, which needs clang, libbpf 1.1 or newer, libelf and zlib")
# Each folder's absent.c stands in for these.
set(left_out_for_bpf kernel/loader kernel/probes kernel/skips kernel/uprobes
    "tracer/(live_host|selection|tls_prober|tls_sites|tracer)" trace/trace "phase/(pause_sites|probe_cost|probe_plan|prober)"
    "sched/(audit|compare|members|programs|scheduler|workload)")
if(NOT WHYLATE_HAS_LIBELF)
  list(APPEND left_out_for_bpf proc/catalog proc/elf_file "proc/go_(functions|module)"
       "runtimes/.*")
endif()
list(JOIN left_out_for_bpf "|" names)
set(left_out_for_bpf "/(${names})\\.c$")

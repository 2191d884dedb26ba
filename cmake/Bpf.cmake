# Finds the BPF tools and libraries, and sets WHYLATE_HAS_BPF.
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

if(NOT (WHYLATE_TRACING AND BPF_CLANG AND libbpf_version VERSION_GREATER_EQUAL 1.1
        AND LIBBPF_LIBRARY AND LIBELF_LIBRARY AND LIBZ_LIBRARY))
  message(STATUS "Building without tracing, which needs clang, libbpf 1.1 or newer, libelf and zlib")
  set(WHYLATE_HAS_BPF OFF)
  return()
endif()
set(WHYLATE_HAS_BPF ON)

set(bpf_flags -target bpf -mcpu=v2 -O2 -g -ffreestanding -Wall -I${PROJECT_SOURCE_DIR}/src
    -isystem ${LIBBPF_INCLUDE}
    -isystem ${WHYLATE_KERNEL_HEADERS}
    -fdebug-prefix-map=${PROJECT_SOURCE_DIR}=.)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND bpf_flags -DWHYLATE_BPF_ARM64)
endif()
if(WHYLATE_WERROR)
  list(APPEND bpf_flags -Werror)
endif()

# embed_bpf(PROGRAM LOADER HEADERS...): compiles PROGRAM, and gives the C file LOADER the path of
# the object as WHYLATE_BPF_OBJECT.
function(embed_bpf program loader)
  get_filename_component(name ${program} NAME_WE)
  set(object ${PROJECT_BINARY_DIR}/${name}.bpf.o)
  add_custom_command(OUTPUT ${object} COMMAND ${BPF_CLANG} ${bpf_flags} -c ${program} -o ${object}
                     DEPENDS ${program} ${ARGN} VERBATIM)
  set_source_files_properties(${loader} PROPERTIES OBJECT_DEPENDS ${object}
                              COMPILE_DEFINITIONS WHYLATE_BPF_OBJECT="${object}")
endfunction()

target_include_directories(whylate_core SYSTEM PRIVATE ${LIBBPF_INCLUDE})
target_link_libraries(whylate_core PUBLIC ${LIBBPF_LIBRARY})
if(LIBDW_LIBRARY)
  target_compile_definitions(whylate_core PUBLIC WHYLATE_HAS_LIBDW)
  target_link_libraries(whylate_core PUBLIC ${LIBDW_LIBRARY})
endif()
target_link_libraries(whylate_core PUBLIC ${LIBELF_LIBRARY} ${LIBZ_LIBRARY})
if(LIBZSTD_LIBRARY)
  target_link_libraries(whylate_core PUBLIC ${LIBZSTD_LIBRARY})
endif()

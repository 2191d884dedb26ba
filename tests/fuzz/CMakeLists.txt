# Each target runs under libFuzzer with WHYLATE_FUZZ, as scripts/fuzz.sh sets it. In any other build
# it is a test that replays its corpus.
option(WHYLATE_FUZZ "Build the fuzz targets with libFuzzer" OFF)
if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  return()
endif()

set(cli ${PROJECT_SOURCE_DIR}/src/cli)
add_library(fuzz_support STATIC checks.c observer.c ${cli}/endpoints.c ${cli}/filters.c
            ${cli}/recordings.c)
target_link_libraries(fuzz_support PUBLIC whylate_core)

if(WHYLATE_FUZZ)
  foreach(target IN LISTS folder_targets)
    target_compile_options(${target} PUBLIC -fsanitize=fuzzer-no-link)
  endforeach()
  # Tracing comparisons helps to get through a parser, but only slows the loops that come after.
  file(GLOB sources ../../src/analysis/*.c ../../src/outputs/*.c ../../src/base/histogram.c
       ../../src/store/encoder.c)
  set_source_files_properties(${sources} DIRECTORY ${PROJECT_SOURCE_DIR} PROPERTIES
                              COMPILE_OPTIONS -fno-sanitize-coverage=trace-cmp)
  target_link_options(fuzz_support INTERFACE -fsanitize=fuzzer)
else()
  target_sources(fuzz_support PRIVATE replay.c)
endif()

file(GLOB targets CONFIGURE_DEPENDS fuzz_*.c)
if(NOT (WHYLATE_HAS_LIBELF AND LIBDW_LIBRARY))
  list(FILTER targets EXCLUDE REGEX "fuzz_(elf|python)\\.c$")
endif()
foreach(source IN LISTS targets)
  get_filename_component(program ${source} NAME_WE)
  string(REGEX REPLACE "^fuzz_" "" name ${program})
  add_executable(${program} ${source})
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(${program} PRIVATE fuzz_support)
  file(GLOB corpus CONFIGURE_DEPENDS corpus/${name}/*)
  add_test(NAME ${program} COMMAND ${program} ${corpus})
  set_tests_properties(${program} PROPERTIES LABELS unit TIMEOUT 120)
endforeach()
foreach(function net_connect net_wait net_send net_receive monotonic_now alloc_touched)
  target_link_options(fuzz_peer PRIVATE LINKER:--wrap=${function})
endforeach()

# The whole build on Windows: the library, and the commands that need nothing of Linux.
set(other_systems "_linux\\.c$")
add_compile_definitions(WHYLATE_VERSION="${PROJECT_VERSION}" _WIN32_WINNT=0x0A00 WIN32_LEAN_AND_MEAN
                        NOMINMAX NOGDI NOUSER _CRT_RAND_S)
set(libc_header ${PROJECT_SOURCE_DIR}/src/base/libc_windows.h)
if(MSVC)
  add_compile_definitions(_CRT_SECURE_NO_WARNINGS _CRT_NONSTDC_NO_WARNINGS)
  add_compile_options(/utf-8 /experimental:c11atomics /FI${libc_header})
else()
  add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64 __USE_MINGW_ANSI_STDIO=1)
  add_compile_options(${warnings} $<$<BOOL:${WHYLATE_WERROR}>:-Werror> -include ${libc_header})
  # So that nothing of the compiler's has to be copied along.
  add_link_options(-static)
endif()

include(GNUInstallDirs)
include(cmake/Library.cmake)
if(NOT WHYLATE_TOOL)
  return()
endif()

set(only "^src/(base|model|store|analysis|outputs|sources/ping)/" "_windows\\.c$"
    "/clock/(counter|system|timebase)" "/proc/(host|stall_detector)"
    "/net/(event_log|host_log|hw_set|net|nic_events|poller)\\.c$"
    "/cli/(console|diff|endpoints|export|filters|host|main|options|ping|pipeline|recordings|report|serve|survey)")
list(JOIN only "|" only)
set(left_out ${other_systems})
include(cmake/Folders.cmake)
target_link_libraries(whylate_base PUBLIC ws2_32 winmm advapi32)
include(cmake/Html.cmake)

set(manifest ${PROJECT_SOURCE_DIR}/src/cli/whylate.manifest)
# Every thread gets as much stack as on Linux.
if(MSVC)
  target_sources(whylate PRIVATE ${manifest})
  target_link_options(whylate PRIVATE /STACK:8388608 setargv.obj)
  # Or its debugging file and the DLL's would have one name.
  set_target_properties(whylate PROPERTIES PDB_NAME whylate-command)
else()
  enable_language(RC)
  file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/manifest.rc CONTENT "1 24 \"${manifest}\"\n")
  target_sources(whylate PRIVATE ${PROJECT_BINARY_DIR}/manifest.rc)
  target_link_options(whylate PRIVATE -Wl,--stack,8388608)
endif()

if(WHYLATE_TESTS)
  add_subdirectory(tests/windows)
endif()

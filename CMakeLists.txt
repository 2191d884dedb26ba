cmake_minimum_required(VERSION 3.16)
project(whylate VERSION 0.1.0 LANGUAGES C)

option(WHYLATE_WERROR "Treat warnings as errors" OFF)
option(WHYLATE_TESTS "Build the tests and benchmarks" OFF)
set(WHYLATE_SANITIZE "" CACHE STRING "Sanitizers to build with, as in address,undefined")

# Inside another project, only the library is built, and that project's settings are left alone.
string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" is_top_level)
option(WHYLATE_TOOL "Build the whylate command as well as the library" ${is_top_level})

if(is_top_level AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

set(warnings -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Wformat=2 -Wvla -Werror=switch
             -Wstrict-prototypes -Wmissing-prototypes -Wundef)
if(WIN32)
  include(cmake/Windows.cmake)
  return()
endif()
set(other_systems "_windows\\.c$")

add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64 WHYLATE_VERSION="${PROJECT_VERSION}")
add_compile_options(${warnings})
# Lazy binding would run the dynamic linker inside the first timed call of each function.
add_link_options(-Wl,-z,now,-z,relro)
if(WHYLATE_WERROR)
  add_compile_options(-Werror)
endif()
if(WHYLATE_SANITIZE)
  add_compile_options(-fsanitize=${WHYLATE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${WHYLATE_SANITIZE})
endif()

find_package(Threads REQUIRED)
include(GNUInstallDirs)
include(cmake/Library.cmake)
if(NOT WHYLATE_TOOL)
  return()
endif()

# GCC's inline `rep stos` and `rep movs` take longer to start than libc takes over a whole message.
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_compile_options(-mstringop-strategy=libcall)
endif()

include(cmake/Bpf.cmake)
set(only ".")
set(left_out "${other_systems}|${left_out_for_bpf}|/pcap_without_dbus")
include(cmake/Folders.cmake)
target_link_libraries(whylate_base PUBLIC Threads::Threads m)
foreach(part Tracing Protocols Import Html Monitor Packaging)
  include(cmake/${part}.cmake)
endforeach()

if(WHYLATE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()

# Another project, which finds the installed library or, given WHYLATE_SOURCE, builds it.
cmake_minimum_required(VERSION 3.16)
project(consumer LANGUAGES C)

if(WHYLATE_SOURCE)
  include(FetchContent)
  FetchContent_Declare(whylate SOURCE_DIR ${WHYLATE_SOURCE})
  FetchContent_MakeAvailable(whylate)
  if(CMAKE_BUILD_TYPE OR TARGET whylate_core)
    message(FATAL_ERROR "whylate changed the build type, or brought more than its library")
  endif()
else()
  find_package(whylate 0.1 REQUIRED)
endif()

foreach(form whylate static disabled)
  add_executable(with_${form} main.c)
  target_link_libraries(with_${form} PRIVATE whylate::${form})
endforeach()

# A program that uses libwhylate, for e2e/test_library.py and e2e/test_phase.py.
set(user_sources user.c api_checks.c)
add_executable(library_user ${user_sources})
target_link_libraries(library_user PRIVATE whylate::whylate Threads::Threads)
set_target_properties(library_user PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# For e2e/test_trace_spans.py.
add_executable(span_server span_server.c)
target_link_libraries(span_server PRIVATE whylate::whylate)
set_target_properties(span_server PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# ThreadSanitizer must see the library's own code too, and goes with no other sanitizer.
if(NOT WHYLATE_SANITIZE)
  include(CheckCSourceCompiles)
  set(CMAKE_REQUIRED_FLAGS -fsanitize=thread)
  check_c_source_compiles("int main(void) { return 0; }" WHYLATE_HAS_TSAN)
  unset(CMAKE_REQUIRED_FLAGS)
endif()
if(WHYLATE_HAS_TSAN AND NOT WHYLATE_SANITIZE)
  get_target_property(own_sources whylate_objects SOURCES)
  add_executable(library_user_tsan ${user_sources} ${own_sources})
  target_include_directories(library_user_tsan PRIVATE ../../src ../../include)
  target_compile_options(library_user_tsan PRIVATE -fsanitize=thread -O0 -g1 -ffunction-sections)
  target_link_options(library_user_tsan PRIVATE -fsanitize=thread -Wl,--gc-sections)
  target_link_libraries(library_user_tsan PRIVATE Threads::Threads)
  set_target_properties(library_user_tsan PROPERTIES
                        RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endif()

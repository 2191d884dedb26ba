# Each test_*.py is one ctest, named e2e_TOPIC. See harness.py.
find_program(e2e_python NAMES ${WHYLATE_PYTHON} python3)
file(GLOB e2e_files CONFIGURE_DEPENDS test_*.py)
set(e2e_skips ${CMAKE_CURRENT_BINARY_DIR}/skipped.txt)

# Preloaded into whylate, and so built without sanitizers, whose runtime it must not bring along.
add_library(e2e_shim MODULE shim.c)
target_compile_options(e2e_shim PRIVATE -fno-sanitize=all)
target_link_options(e2e_shim PRIVATE -fno-sanitize=all)
target_link_libraries(e2e_shim PRIVATE ${CMAKE_DL_LIBS})

# Tests look for it beside the shim.
add_executable(e2e_uring_echo uring_echo.c)
set_target_properties(e2e_uring_echo PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

set(e2e_environment WHYLATE=$<TARGET_FILE:whylate> WHYLATE_SHIM=$<TARGET_FILE:e2e_shim>
    WHYLATE_SANITIZE=${WHYLATE_SANITIZE} WHYLATE_SKIPS=${e2e_skips})
# These plant faults or overload on purpose, so other tests would be both noise and victims.
set(alone "causes|jitter|probes|sched|selftest|stamps_trace|trace_faults|trace_jit|trace_sleeps")
set(slow "causes|html|selftest|stamps_trace|trace_faults|trace_jit|trace_servers")
foreach(file ${e2e_files})
  get_filename_component(module ${file} NAME_WE)
  string(REGEX REPLACE "^test_" "e2e_" name ${module})
  if(e2e_python)
    add_test(NAME ${name} COMMAND ${e2e_python} -B ${CMAKE_CURRENT_SOURCE_DIR}/run.py ${module})
  else()
    add_test(NAME ${name} COMMAND sh -c "echo '${name} skipped: install python3' >>\"$0\"; exit 77"
                                  ${e2e_skips})
  endif()
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77 LABELS e2e
                       ENVIRONMENT "${e2e_environment}")
  if(name MATCHES "^e2e_(${alone})$")
    set_tests_properties(${name} PROPERTIES RUN_SERIAL ON)
    set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT WHYLATE_ALONE=1)
  endif()
  if(name MATCHES "^e2e_(${slow})$")
    set_property(TEST ${name} APPEND PROPERTY LABELS slow)
  endif()
endforeach()

# ctest hides the output of a test that passes, so the reasons for skips are printed at its end.
file(WRITE ${e2e_skips} "")
configure_file(CTestCustom.cmake.in ${PROJECT_BINARY_DIR}/CTestCustom.cmake @ONLY)

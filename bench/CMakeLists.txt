add_library(bench_support STATIC support.c)
target_link_libraries(bench_support PUBLIC whylate_core)

foreach(program bare_loop generator peak_memory planter relay)
  add_executable(bench_${program} ${program}.c)
  target_link_libraries(bench_${program} PRIVATE bench_support)
endforeach()

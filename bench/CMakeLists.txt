add_library(bench_support STATIC support.c)
target_link_libraries(bench_support PUBLIC whylate_core)

foreach(program bare_loop faulty_server generator peak_memory planter relay)
  add_executable(bench_${program} ${program}.c)
  target_link_libraries(bench_${program} PRIVATE bench_support)
endforeach()
target_compile_options(bench_faulty_server PRIVATE -O2 -fomit-frame-pointer)

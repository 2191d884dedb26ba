# Programs for under_wine.py.
foreach(form whylate static)
  add_executable(spans_${form} spans.c)
  target_link_libraries(spans_${form} PRIVATE whylate::${form})
endforeach()

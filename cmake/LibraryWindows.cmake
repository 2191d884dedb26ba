# Links whylate_objects into whylate_shared and whylate_static.
set(exports ${PROJECT_BINARY_DIR}/whylate.def)
list(JOIN public_names "\n" exported)
file(GENERATE OUTPUT ${exports} CONTENT "EXPORTS\n${exported}\n")
target_compile_options(whylate_objects PRIVATE -UWHYLATE_DISABLE)

add_library(whylate_shared SHARED $<TARGET_OBJECTS:whylate_objects> ${exports})
target_link_libraries(whylate_shared PRIVATE advapi32)

if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  # One object, with only the public names global. The small model leaves no shared .refptr
  # sections, which the linker would merge with the program's by name.
  target_compile_options(whylate_objects PRIVATE -mcmodel=small -fno-lto $<$<CONFIG:>:-O2>)
  set(joined ${PROJECT_BINARY_DIR}/whylate.obj)
  add_custom_command(OUTPUT ${joined}
    COMMAND ${CMAKE_LINKER} -r -o ${joined} $<TARGET_OBJECTS:whylate_objects>
    COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=whylate_* ${joined}
    DEPENDS whylate_objects $<TARGET_OBJECTS:whylate_objects>
    COMMAND_EXPAND_LISTS VERBATIM)
  add_library(whylate_static STATIC ${joined})
else()
  # Other linkers cannot join objects, so here our internal names can clash with the program's.
  add_library(whylate_static STATIC $<TARGET_OBJECTS:whylate_objects>)
endif()
target_link_libraries(whylate_static INTERFACE advapi32)
set(pc_private -ladvapi32)
set_target_properties(whylate_shared PROPERTIES EXPORT_NAME whylate)
set_target_properties(whylate_static PROPERTIES EXPORT_NAME static)

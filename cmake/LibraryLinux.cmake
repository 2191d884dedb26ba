# Links whylate_objects into whylate_shared and whylate_static.

# A project that builds us with no build type, or with WHYLATE_DISABLE, still gets a fast library.
target_compile_options(whylate_objects PRIVATE -ffunction-sections -fdata-sections -fno-lto
                       -UWHYLATE_DISABLE $<$<CONFIG:>:-O2>)

add_library(whylate_shared SHARED $<TARGET_OBJECTS:whylate_objects>)
# Never unloaded: its thread, and the destructors of the program's threads, run its code.
target_link_options(whylate_shared PRIVATE -Wl,--gc-sections,-z,nodelete
                    -Wl,--version-script=${library_map})
if(NOT WHYLATE_SANITIZE AND NOT CMAKE_C_FLAGS MATCHES "-fsanitize")
  target_link_options(whylate_shared PRIVATE -Wl,--no-undefined)
endif()
target_link_libraries(whylate_shared PRIVATE Threads::Threads)
set_target_properties(whylate_shared PROPERTIES SOVERSION 1 VERSION 1.0.0
                      LINK_DEPENDS ${library_map} EXPORT_NAME whylate)

# The archive holds one object in which only the public names are global, so that ours cannot clash
# with the program's.
list(TRANSFORM public_names PREPEND --undefined= OUTPUT_VARIABLE roots)
set(joined ${PROJECT_BINARY_DIR}/whylate.o)
add_custom_command(OUTPUT ${joined}
  COMMAND ${CMAKE_LINKER} -r --gc-sections ${roots} -o ${joined} $<TARGET_OBJECTS:whylate_objects>
  COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=whylate_* --keep-symbol=whylate_*
          --strip-unneeded-symbol=* ${joined}
  DEPENDS whylate_objects $<TARGET_OBJECTS:whylate_objects> ${library_map}
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(whylate_static STATIC ${joined})
target_link_libraries(whylate_static INTERFACE -pthread)
set(pc_private -pthread)
set_target_properties(whylate_static PROPERTIES EXPORT_NAME static)

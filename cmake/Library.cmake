# libwhylate, shared and static, with its pkg-config and CMake package files.
include(CMakePackageConfigHelpers)

set(library_dir ${PROJECT_SOURCE_DIR}/src/lib)
set(library_map ${library_dir}/whylate.map)
# What the recorder needs of the rest. The linker drops the functions that it does not use.
set(borrowed
    base/buffer base/error base/names base/os_linux base/units
    clock/counter clock/system clock/timebase
    analysis/histogram store/checksum store/encoder store/writer sources/host)
foreach(name board_reader board_stats links own_feeds pauses scribe)
  list(APPEND borrowed sources/phase/${name})
endforeach()
list(TRANSFORM borrowed REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/src/\\1.c")
file(GLOB library_sources CONFIGURE_DEPENDS ${library_dir}/*.c
     ${PROJECT_SOURCE_DIR}/src/model/*.c ${PROJECT_SOURCE_DIR}/src/sources/feed/*.c)
list(FILTER library_sources EXCLUDE REGEX "/feed/(listen|reading|receiver|tap)\\.c$")

add_library(whylate_objects OBJECT ${library_sources} ${borrowed})
target_include_directories(whylate_objects PRIVATE src include)
set_target_properties(whylate_objects PROPERTIES POSITION_INDEPENDENT_CODE ON
                      C_VISIBILITY_PRESET hidden INTERPROCEDURAL_OPTIMIZATION OFF UNITY_BUILD OFF)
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
file(STRINGS ${library_map} public_names REGEX "whylate_")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${library_map})
string(REGEX MATCHALL "whylate_[a-z_0-9]+" public_names "${public_names}")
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
set_target_properties(whylate_static PROPERTIES EXPORT_NAME static)

# For builds that compile every call away.
add_library(whylate_disabled INTERFACE)
target_compile_definitions(whylate_disabled INTERFACE WHYLATE_DISABLE)
set_target_properties(whylate_disabled PROPERTIES EXPORT_NAME disabled)

set_target_properties(whylate_shared whylate_static PROPERTIES OUTPUT_NAME whylate LINKER_LANGUAGE C)
if(is_top_level)
  set_target_properties(whylate_shared whylate_static PROPERTIES
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
                        ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()
foreach(target whylate_shared whylate_static whylate_disabled)
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()
add_library(whylate::whylate ALIAS whylate_shared)
add_library(whylate::static ALIAS whylate_static)
add_library(whylate::disabled ALIAS whylate_disabled)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/whylate)
install(TARGETS whylate_shared whylate_static whylate_disabled EXPORT whylate
        LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(FILES include/whylate.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT whylate NAMESPACE whylate:: FILE whylateConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/whylateConfigVersion.cmake
                                 COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/whylateConfigVersion.cmake DESTINATION ${package_dir})

# Paths are relative to the file itself, so that the tree works under any prefix, and when moved.
set(pc_dir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH pc_to_prefix ${pc_dir} ${CMAKE_INSTALL_PREFIX}/.)
string(REGEX REPLACE "/\\.?$" "" pc_to_prefix ${pc_to_prefix})
file(RELATIVE_PATH pc_libdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${library_dir}/whylate.pc.in whylate.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/whylate.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# Links the libraries that Bpf.cmake found, and puts the BPF programs inside their loaders.
target_link_libraries(whylate_proc PRIVATE ${CMAKE_DL_LIBS}) # for libdebuginfod
if(LIBIBERTY_LIBRARY)
  target_compile_definitions(whylate_proc PUBLIC WHYLATE_HAS_LIBIBERTY)
  target_link_libraries(whylate_proc PRIVATE ${LIBIBERTY_LIBRARY})
endif()
if(LIBLZMA_LIBRARY)
  target_compile_definitions(whylate_proc PRIVATE WHYLATE_HAS_LIBLZMA)
  target_link_libraries(whylate_proc PRIVATE ${LIBLZMA_LIBRARY})
endif()
if(WHYLATE_HAS_LIBELF)
  if(LIBDW_LIBRARY)
    target_compile_definitions(whylate_proc PUBLIC WHYLATE_HAS_LIBDW)
    target_link_libraries(whylate_proc PRIVATE ${LIBDW_LIBRARY})
  endif()
  target_link_libraries(whylate_proc PRIVATE ${elf_libraries})
endif()
if(NOT WHYLATE_HAS_BPF)
  return()
endif()
target_include_directories(whylate_kernel SYSTEM PUBLIC ${LIBBPF_INCLUDE})
target_link_libraries(whylate_kernel PRIVATE ${LIBBPF_LIBRARY} ${elf_libraries})

set(bpf_flags -target bpf -mcpu=v2 -O2 -g -ffreestanding -Wall -I${PROJECT_SOURCE_DIR}/src
    -isystem ${LIBBPF_INCLUDE}
    -isystem ${WHYLATE_KERNEL_HEADERS}
    -fdebug-prefix-map=${PROJECT_SOURCE_DIR}=.)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND bpf_flags -DWHYLATE_BPF_ARM64)
endif()
if(WHYLATE_WERROR)
  list(APPEND bpf_flags -Werror)
endif()
file(GLOB bpf_headers CONFIGURE_DEPENDS src/kernel/bpf/*.h src/kernel/*abi.h src/tools/sched/bpf/*.h
     src/tools/sched/abi.h src/tools/sched/charge.h)

# Compiles FOLDER/bpf/NAME.bpf.c, and gives FOLDER/LOADER the object's path as WHYLATE_BPF_OBJECT.
function(embed_bpf folder name loader)
  set(program ${PROJECT_SOURCE_DIR}/src/${folder}/bpf/${name}.bpf.c)
  set(object ${PROJECT_BINARY_DIR}/${name}.bpf.o)
  add_custom_command(OUTPUT ${object} COMMAND ${BPF_CLANG} ${bpf_flags} -c ${program} -o ${object}
                     DEPENDS ${program} ${bpf_headers} VERBATIM)
  set_source_files_properties(src/${folder}/${loader} PROPERTIES OBJECT_DEPENDS ${object}
                              COMPILE_DEFINITIONS WHYLATE_BPF_OBJECT="${object}")
endfunction()

embed_bpf(kernel tracer probes.c)
embed_bpf(kernel uprobes uprobes.c)
embed_bpf(tools/sched audit audit.c)
embed_bpf(tools/sched policy scheduler.c)

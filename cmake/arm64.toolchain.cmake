# Cross-builds for arm64 with Debian's gcc-aarch64-linux-gnu. './dev arm64' fetches the libraries.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)

set(WHYLATE_ARM64_ROOT "" CACHE PATH "A directory into which arm64 packages were unpacked")
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES WHYLATE_ARM64_ROOT)
set(CMAKE_FIND_ROOT_PATH ${WHYLATE_LIBBPF_ROOT} ${WHYLATE_ARM64_ROOT} /usr/aarch64-linux-gnu)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
# The compiler falls back on /usr/include, whose headers are this machine's.
if(WHYLATE_ARM64_ROOT)
  set(CMAKE_C_STANDARD_INCLUDE_DIRECTORIES ${WHYLATE_ARM64_ROOT}/usr/include)
endif()
set(WHYLATE_KERNEL_HEADERS /usr/aarch64-linux-gnu/include CACHE PATH "")

find_program(WHYLATE_QEMU_USER NAMES qemu-aarch64 qemu-aarch64-static)
if(WHYLATE_QEMU_USER)
  set(CMAKE_CROSSCOMPILING_EMULATOR ${WHYLATE_QEMU_USER} -L /usr/aarch64-linux-gnu)
endif()

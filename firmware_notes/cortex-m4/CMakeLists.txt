cmake_minimum_required(VERSION 3.21)
set(CMAKE_TOOLCHAIN_FILE "${CMAKE_CURRENT_SOURCE_DIR}/toolchain.cmake" CACHE FILEPATH "")
# This build type uses -O2. Release uses -O3, which takes more flash.
set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "")
project(edgeser_firmware LANGUAGES C)

set(EDGESER_EXPORTED_MODEL "" CACHE FILEPATH "A .c file from `edgeser export --format c`")
set(FLASH_SIZE 1024K CACHE STRING "The link fails if the firmware exceeds it")
set(RAM_SIZE 64K CACHE STRING "The link fails if the static data and the stack exceed it")
if(NOT EDGESER_EXPORTED_MODEL)
  message(FATAL_ERROR "EDGESER_EXPORTED_MODEL is not set; run `edgeser export tiny -o tiny.c`, "
                      "and pass -DEDGESER_EXPORTED_MODEL=tiny.c")
endif()

set(EDGESER_INT16_AUDIO ON)
add_subdirectory(../c edgeser)

add_executable(firmware.elf main.c board_mps2.c)
cmake_path(REPLACE_EXTENSION EDGESER_EXPORTED_MODEL LAST_ONLY h OUTPUT_VARIABLE model_header)
target_compile_definitions(firmware.elf PRIVATE "MODEL_HEADER=\"${model_header}\"")
target_link_libraries(firmware.elf PRIVATE edgeser)
# picolibc supplies the vector table, the startup code and a linker script with these parameters.
target_link_options(firmware.elf PRIVATE --oslib=semihost --crt0=hosted
  "LINKER:--defsym=__flash=0,--defsym=__flash_size=${FLASH_SIZE}"
  "LINKER:--defsym=__ram=0x20000000,--defsym=__ram_size=${RAM_SIZE},--defsym=__stack_size=2K")

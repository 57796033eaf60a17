cmake_minimum_required(VERSION 3.21)
project(edgeser_jni LANGUAGES C)

cmake_path(SET library_directory NORMALIZE "${CMAKE_CURRENT_SOURCE_DIR}/../../../../../c")
set(EDGESER_EXPORTED_MODEL "${library_directory}/model/emotion.c" CACHE FILEPATH
    "A .c file from `edgeser export --format c`")
if(NOT EXISTS "${EDGESER_EXPORTED_MODEL}")
  message(FATAL_ERROR "no model; run: edgeser export --format c -o ${EDGESER_EXPORTED_MODEL}")
endif()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_subdirectory("${library_directory}" edgeser)

add_library(edgeser_jni SHARED edgeser_jni.c)
target_link_libraries(edgeser_jni PRIVATE edgeser)
# Devices with 16 kB pages cannot load a library with the 4 kB alignment of NDK r27 and earlier.
target_link_options(edgeser_jni PRIVATE "LINKER:-z,max-page-size=16384,-z,common-page-size=16384")

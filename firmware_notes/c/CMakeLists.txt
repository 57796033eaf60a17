set(common_sources src/heap.c src/message.c src/pool.c src/result.c src/segments.c src/stream.c)

# ESP-IDF also evaluates this file in script mode, which does not allow project().
if(ESP_PLATFORM)
  idf_component_register(SRCS ${common_sources} src/model_exported.c model/emotion.c
                         INCLUDE_DIRS include model)
  target_compile_definitions(${COMPONENT_LIB} PUBLIC EDGESER_INT16_AUDIO)
  target_compile_options(${COMPONENT_LIB} PRIVATE -O2)
  return()
endif()

cmake_minimum_required(VERSION 3.21)
project(edgeser VERSION 0.2.0 LANGUAGES C)

set(EDGESER_EXPORTED_MODEL "" CACHE FILEPATH
    "A .c file from `edgeser export --format c`, to use instead of onnxruntime")
option(EDGESER_INT16_AUDIO "Store the pre-roll hop as int16, to save RAM" OFF)
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 99)

if(PROJECT_IS_TOP_LEVEL)
  set(library_type STATIC) # cmake/install.cmake adds the shared library.
endif()
add_library(edgeser ${library_type} ${common_sources})
add_library(edgeser::edgeser ALIAS edgeser)
target_include_directories(edgeser PUBLIC include)
if(EDGESER_INT16_AUDIO)
  target_compile_definitions(edgeser PUBLIC EDGESER_INT16_AUDIO)
endif()

if(EDGESER_EXPORTED_MODEL)
  cmake_path(ABSOLUTE_PATH EDGESER_EXPORTED_MODEL BASE_DIRECTORY "${CMAKE_SOURCE_DIR}"
             OUTPUT_VARIABLE model_source)
  cmake_path(REPLACE_EXTENSION model_source LAST_ONLY h OUTPUT_VARIABLE model_header)
  cmake_path(GET model_source PARENT_PATH model_directory)
  target_sources(edgeser PRIVATE src/model_exported.c "${model_source}")
  target_compile_definitions(edgeser PRIVATE "EDGESER_EXPORTED_HEADER=\"${model_header}\"")
  target_include_directories(edgeser INTERFACE "${model_directory}")
  set(backend_library m)
else()
  # conda-forge, Debian and Microsoft's archives install the header in different directories.
  find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_c_api.h
            PATH_SUFFIXES onnxruntime onnxruntime/core/session)
  find_library(ONNXRUNTIME_LIBRARY onnxruntime)
  if(NOT ONNXRUNTIME_INCLUDE_DIR OR NOT ONNXRUNTIME_LIBRARY)
    message(FATAL_ERROR "onnxruntime was not found; pass its directory as -DCMAKE_PREFIX_PATH=DIR")
  endif()
  target_sources(edgeser PRIVATE src/labels.c src/model_onnxruntime.c)
  target_include_directories(edgeser SYSTEM PRIVATE "${ONNXRUNTIME_INCLUDE_DIR}")
  set(backend_library "${ONNXRUNTIME_LIBRARY}")
endif()
target_link_libraries(edgeser PRIVATE "${backend_library}")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_SYSTEM_NAME STREQUAL "Generic")
  foreach(example listen time)
    add_executable(edgeser-${example} examples/${example}.c)
    target_link_libraries(edgeser-${example} PRIVATE edgeser)
  endforeach()
  include(cmake/install.cmake)
endif()

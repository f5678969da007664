cmake_minimum_required(VERSION 3.18)
project(relax_vulkan CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
find_package(Python REQUIRED COMPONENTS Interpreter)
find_package(Threads REQUIRED)

# The TVM wheel's own CMake config is broken, so both packages are found by their folders.
function(find_python_package name result)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(u.find_spec('${name}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE)
  find_library(${result}_LIBRARY ${ARGN} PATHS "${folder}/lib" NO_DEFAULT_PATH REQUIRED)
  set(${result}_INCLUDE "${folder}/include" PARENT_SCOPE)
endfunction()
find_python_package(tvm_ffi FFI tvm_ffi)
find_python_package(tvm TVM tvm_runtime)

set(SOURCES "${PROJECT_SOURCE_DIR}/targets/vulkan/runtime/csrc")
set(GENERATED "${PROJECT_BINARY_DIR}/generated")
add_custom_command(
  OUTPUT "${GENERATED}/vulkan_core.h"
  COMMAND "${Python_EXECUTABLE}" "${SOURCES}/generate_header.py" "${GENERATED}"
  DEPENDS "${SOURCES}/generate_header.py")

add_library(relax_vulkan SHARED "${GENERATED}/vulkan_core.h")
foreach(name context device exports instance memory pipeline recording vulkan_api)
  target_sources(relax_vulkan PRIVATE "${SOURCES}/${name}.cc")
endforeach()
target_include_directories(relax_vulkan SYSTEM PUBLIC "${GENERATED}" "${FFI_INCLUDE}")
target_link_libraries(relax_vulkan PUBLIC "${FFI_LIBRARY}" PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
set_target_properties(relax_vulkan PROPERTIES WINDOWS_EXPORT_ALL_SYMBOLS ON)

# Python loads TVM's libraries and the core before the bridge, so neither needs a search path.
add_library(relax_vulkan_tvm SHARED "${SOURCES}/tvm_bridge.cc")
target_include_directories(relax_vulkan_tvm SYSTEM PRIVATE "${TVM_INCLUDE}")
target_link_libraries(relax_vulkan_tvm PRIVATE relax_vulkan "${TVM_LIBRARY}")

foreach(library relax_vulkan relax_vulkan_tvm)
  set_target_properties(${library} PROPERTIES PREFIX "lib")
  if(NOT MSVC)
    target_compile_options(${library} PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
  endif()
  install(TARGETS ${library} DESTINATION targets/vulkan/runtime)
endforeach()

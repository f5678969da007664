# What pip builds: librvk, and the bridge that presents it to TVM.
cmake_minimum_required(VERSION 3.18)
project(relax_vulkan CXX)

add_subdirectory(targets/vulkan/runtime)
find_package(Python REQUIRED COMPONENTS Interpreter)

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

add_library(rvk_tvm SHARED targets/vulkan/runtime/csrc/tvm_bridge.cc)
set_target_properties(rvk_tvm PROPERTIES PREFIX lib CXX_STANDARD 17 CXX_STANDARD_REQUIRED ON)
target_include_directories(rvk_tvm PRIVATE targets/vulkan/runtime/csrc)
target_include_directories(rvk_tvm SYSTEM PRIVATE "${TVM_INCLUDE}" "${FFI_INCLUDE}")
target_link_libraries(rvk_tvm PRIVATE rvk "${TVM_LIBRARY}" "${FFI_LIBRARY}")
if(NOT MSVC)
  target_compile_options(rvk_tvm PRIVATE -Wall -Wextra)
endif()
install(TARGETS rvk_tvm)

# librvk with its checks from C, for another platform, or with its fuzzer. See scripts/check-platforms and fuzz-loader.
cmake_minimum_required(VERSION 3.18)
project(rvk_checks C CXX)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
set(CMAKE_CXX_STANDARD 17)
add_subdirectory(../../../../targets/vulkan/runtime runtime)
add_executable(checks checks.c)
target_link_libraries(checks PRIVATE rvk::rvk)

if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  add_executable(fuzz_loader fuzz_loader.cc)
  target_link_libraries(fuzz_loader PRIVATE rvk_core)
  target_link_options(fuzz_loader PRIVATE -fsanitize=fuzzer)
endif()

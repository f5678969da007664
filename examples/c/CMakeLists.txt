# cmake -S examples/c -B build/examples -DCMAKE_PREFIX_PATH=WHERE_LIBRVK_IS_INSTALLED
cmake_minimum_required(VERSION 3.18)
project(rvk_examples C)

find_package(rvk 1 REQUIRED)
foreach(example classify embed generate)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE rvk::rvk)
endforeach()

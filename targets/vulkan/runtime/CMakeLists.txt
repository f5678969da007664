# Builds librvk, rvk-run and the provider for ONNX Runtime, which need neither Python nor TVM.
# docs/c-api.md has the commands.
cmake_minimum_required(VERSION 3.18)
project(rvk VERSION 1 LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
if(CMAKE_SIZEOF_VOID_P LESS 8)
  message(FATAL_ERROR "librvk needs a 64-bit target.")
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
include(GNUInstallDirs)
include(cmake/headers.cmake)
find_package(Threads REQUIRED)

if(NOT MSVC)
  add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
endif()
if(WIN32)
  add_compile_definitions(NOMINMAX=1)
endif()
if(MINGW)
  # Windows has none of MinGW's own libraries.
  add_link_options(-static)
endif()

# The fuzzer links these objects too.
file(GLOB core_sources CONFIGURE_DEPENDS
     csrc/support/*.cc csrc/plan/*.cc csrc/device/*.cc csrc/executor/*.cc csrc/api/*.cc)
add_library(rvk_core OBJECT ${core_sources})
set_target_properties(rvk_core PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_definitions(rvk_core PRIVATE RVK_BUILDING)
target_include_directories(rvk_core PUBLIC include csrc)
target_link_libraries(rvk_core PUBLIC rvk_headers Threads::Threads ${CMAKE_DL_LIBS})
if(NOT MSVC)
  # Only the checksums are worth more code and a slower build.
  target_compile_options(rvk_core PRIVATE $<$<CONFIG:Release>:-O2>)
  set_source_files_properties(csrc/support/checksums.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
endif()

add_library(rvk SHARED)
add_library(rvk::rvk ALIAS rvk)
target_link_libraries(rvk PRIVATE $<BUILD_INTERFACE:rvk_core>)
target_include_directories(rvk INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(rvk PROPERTIES PREFIX lib)
if(NOT WIN32 AND NOT APPLE)
  # The standard library's templates would be exported too. The driver outlives any `dlclose`, and so must we.
  target_link_options(rvk PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map LINKER:-z,nodelete)
endif()

add_executable(rvk-run csrc/run/main.cc csrc/run/npy.cc)
target_include_directories(rvk-run PRIVATE csrc)
target_link_libraries(rvk-run PRIVATE rvk)
if(MINGW)
  target_link_options(rvk-run PRIVATE -municode)
endif()

include(cmake/provider.cmake)
include(cmake/install.cmake)

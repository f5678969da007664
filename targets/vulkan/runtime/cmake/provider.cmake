# librvk_onnxruntime, the provider for ONNX Runtime. It needs only headers, and is left out without them.
# scripts/onnxruntime-headers puts them into the checkout's build/onnxruntime.
find_path(RVK_ONNXRUNTIME_INCLUDE onnxruntime_ep_c_api.h
          HINTS ENV ONNXRUNTIME_ROOT "${PROJECT_SOURCE_DIR}/../../../build/onnxruntime" ENV CONDA_PREFIX
          PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session
                        onnxruntime onnxruntime/core/session
          NO_CMAKE_FIND_ROOT_PATH)
if(EXISTS "${RVK_ONNXRUNTIME_INCLUDE}/onnxruntime_c_api.h")
  file(STRINGS "${RVK_ONNXRUNTIME_INCLUDE}/onnxruntime_c_api.h" api_version REGEX "^#define ORT_API_VERSION ")
  string(REGEX MATCH "[0-9]+" api_version "${api_version}")
endif()
if(NOT api_version GREATER_EQUAL 23)
  message(STATUS "The provider for ONNX Runtime is left out. Set ONNXRUNTIME_ROOT to a release from 1.23 on.")
  unset(RVK_ONNXRUNTIME_INCLUDE CACHE)
  return()
endif()

file(GLOB provider_sources CONFIGURE_DEPENDS csrc/provider/*.cc)
add_library(rvk_onnxruntime SHARED ${provider_sources})
# It is small, and ONNX Runtime's header is not.
set_target_properties(rvk_onnxruntime PROPERTIES PREFIX lib UNITY_BUILD ON)
target_compile_definitions(rvk_onnxruntime PRIVATE RVK_PROVIDER_VERSION="${PROJECT_VERSION}.0.0")
target_include_directories(rvk_onnxruntime PRIVATE csrc)
target_include_directories(rvk_onnxruntime SYSTEM PRIVATE "${RVK_ONNXRUNTIME_INCLUDE}")
target_link_libraries(rvk_onnxruntime PRIVATE rvk Threads::Threads)
if(APPLE)
  set_target_properties(rvk_onnxruntime PROPERTIES INSTALL_RPATH "@loader_path")
elseif(NOT WIN32)
  set_target_properties(rvk_onnxruntime PROPERTIES INSTALL_RPATH "$ORIGIN")
  target_link_options(rvk_onnxruntime PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/provider_exports.map)
endif()
install(TARGETS rvk_onnxruntime)

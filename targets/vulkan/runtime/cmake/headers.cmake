# The target rvk_headers: Vulkan's and nlohmann's JSON headers. The system's serve if they are new enough.
# Otherwise pip fetches pinned packages into the build folder. Nothing of either is linked.
add_library(rvk_headers INTERFACE)
set(fetched "${PROJECT_BINARY_DIR}/packages")
# PYTHONPATH is not ours to set, since a build by pip finds its own packages through it.
set(with_fetched "import sys; sys.path.insert(0, sys.argv.pop(1))")

# Sets `folder` to where a Python package lies. A build by pip has it already.
function(find_or_fetch_package module folder)
  find_package(Python 3.10 COMPONENTS Interpreter)
  if(NOT Python_FOUND)
    message(FATAL_ERROR "librvk needs the headers of Vulkan 1.3.272 and of nlohmann's JSON 3.11, or later ones. "
                        "Install both, or else Python 3.10 with pip, which then fetches them.")
  endif()
  set(locate "${with_fetched}; import importlib.util as u; print(u.find_spec('${module}').submodule_search_locations[0])")
  if(NOT SKBUILD AND NOT EXISTS "${fetched}/${module}")
    message(STATUS "Fetching ${module} into ${fetched}")
    execute_process(
      COMMAND "${Python_EXECUTABLE}" -m pip install --quiet --disable-pip-version-check --no-deps --no-compile
              --only-binary=:all: --require-hashes --target "${fetched}"
              --requirement "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${module}.txt")
  endif()
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "${locate}" "${fetched}" RESULT_VARIABLE failed
                  OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "pip could not fetch ${module}. See above, or install your system's headers instead.")
  endif()
  set(${folder} "${found}" PARENT_SCOPE)
  set(Python_EXECUTABLE "${Python_EXECUTABLE}" PARENT_SCOPE)
endfunction()

find_path(RVK_VULKAN_INCLUDE vulkan/vulkan_core.h HINTS ENV VULKAN_SDK PATH_SUFFIXES include)
if(RVK_VULKAN_INCLUDE)
  # It is the newest of the extensions that we use.
  file(STRINGS "${RVK_VULKAN_INCLUDE}/vulkan/vulkan_core.h" suits REGEX "#define VK_EXT_layer_settings 1")
endif()
if(suits)
  target_include_directories(rvk_headers SYSTEM INTERFACE "${RVK_VULKAN_INCLUDE}")
else()
  set(generated "${PROJECT_BINARY_DIR}/generated")
  set(generator "${CMAKE_CURRENT_LIST_DIR}/generate_vulkan_header.py")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${generator}")
  if("${generator}" IS_NEWER_THAN "${generated}/vulkan/vulkan_core.h")
    find_or_fetch_package(vulkan_object registry)
    execute_process(COMMAND "${Python_EXECUTABLE}" -c "${with_fetched}; import runpy; runpy.run_path(sys.argv.pop(1), None, '__main__')"
                            "${fetched}" "${generator}" "${generated}/vulkan" RESULT_VARIABLE failed)
    if(failed)
      message(FATAL_ERROR "Vulkan's header could not be generated. See above, or install the Vulkan SDK.")
    endif()
  endif()
  target_include_directories(rvk_headers SYSTEM INTERFACE "${generated}")
endif()

find_package(nlohmann_json 3.11 CONFIG QUIET)
if(nlohmann_json_FOUND)
  target_link_libraries(rvk_headers INTERFACE nlohmann_json::nlohmann_json)
else()
  find_or_fetch_package(nlohmann_json json)
  target_include_directories(rvk_headers SYSTEM INTERFACE "${json}/include")
endif()

#include "device/vulkan_api.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace rvk {

VulkanApi vk;

namespace {

#if defined(_WIN32)
constexpr const char* kLoaders[] = {"vulkan-1.dll"};
#elif defined(__APPLE__)
constexpr const char* kLoaders[] = {"libvulkan.1.dylib", "/opt/homebrew/lib/libvulkan.1.dylib",
                                    "/usr/local/lib/libvulkan.1.dylib", "libMoltenVK.dylib"};
#else
constexpr const char* kLoaders[] = {"libvulkan.so.1", "libvulkan.so"};
#endif

PFN_vkGetInstanceProcAddr get_function = nullptr;
bool forked = false;

[[maybe_unused]] void NoteFork() {
  forked = true;
#ifdef __GLIBC__
  // The driver's own exit handlers would wait for its threads for ever. This one runs before them.
  on_exit([](int status, void*) { std::fflush(nullptr), _exit(status); }, nullptr);
#endif
}

void* FindEntryPoint(const std::string& path) {
#ifdef _WIN32
  HMODULE library = LoadLibraryA(path.c_str());
  return library ? reinterpret_cast<void*>(GetProcAddress(library, "vkGetInstanceProcAddr")) : nullptr;
#else
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  return library ? dlsym(library, "vkGetInstanceProcAddr") : nullptr;
#endif
}

}  // namespace

#define RVK_LOAD(name) vk.name = reinterpret_cast<PFN_vk##name>(get_function(instance, "vk" #name));

void LoadGlobalFunctions() {
  std::vector<std::string> candidates(std::begin(kLoaders), std::end(kLoaders));
  if (const char* chosen = std::getenv("RELAX_VULKAN_LOADER"); chosen && *chosen) candidates = {chosen};
  for (const std::string& path : candidates) {
    get_function = reinterpret_cast<PFN_vkGetInstanceProcAddr>(FindEntryPoint(path));
    if (get_function) break;
  }
  if (!get_function) {
    Fail(RVK_ERROR_DEVICE, "The Vulkan loader was not found (tried ", Join(candidates),
         "). Install it (on Debian and Ubuntu: apt install libvulkan1 mesa-vulkan-drivers), "
         "or set RELAX_VULKAN_LOADER to its path.");
  }
#ifndef _WIN32
  pthread_atfork(nullptr, nullptr, NoteFork);
#endif
  VkInstance instance = VK_NULL_HANDLE;
  RVK_GLOBAL_FUNCTIONS(RVK_LOAD)
  if (!vk.EnumerateInstanceVersion) {
    Fail(RVK_ERROR_DEVICE, "The Vulkan loader knows only Vulkan 1.0, and 1.1 is needed. Update it.");
  }
}

void LoadInstanceFunctions(VkInstance instance) { RVK_INSTANCE_FUNCTIONS(RVK_LOAD) }

bool IsForked() { return forked; }

void RefuseIfForked() {
  if (!forked) return;
  Fail(RVK_ERROR_DEVICE,
       "This process was forked after Vulkan had started, and a driver does not survive that. Spawn workers "
       "instead, as with \"spawn\" in Python's multiprocessing, or fork before the first use of a device.");
}

std::string Switch(const char* name, std::initializer_list<const char*> choices) {
  const char* set = std::getenv(name);
  const std::string value = set ? set : "";
  if (!value.empty() && std::find(choices.begin(), choices.end(), value) == choices.end()) {
    Fail(RVK_ERROR_INPUT, name, " is '", value, "'. Set it to ", Join(choices, " or "), ", or unset it.");
  }
  return value;
}

void Check(VkResult result, std::string_view action) {
  if (result >= VK_SUCCESS) return;
  const std::string prefix = Text("Vulkan could not ", action, ": ");
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY:
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      Fail(RVK_ERROR_OUT_OF_MEMORY, prefix, "out of ",
           result == VK_ERROR_OUT_OF_HOST_MEMORY ? "host" : "device",
           " memory. Drop other models and tensors, or use smaller inputs.");
    case VK_ERROR_DEVICE_LOST:
      Fail(RVK_ERROR_DEVICE_LOST, prefix,
           "the device was lost, as after a driver reset, and its tensors are gone. Open it again; in Python "
           "the next call does.");
    default:
      Fail(RVK_ERROR_DEVICE, prefix, "the driver returned VkResult ", result,
           ". Update the driver, or choose another device.");
  }
}

}  // namespace rvk

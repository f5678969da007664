#include "vulkan_api.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>
#endif

#include <cstdio>
#include <cstdlib>

namespace relax_vulkan {

VulkanApi vk;

namespace {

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

#define RELAX_VULKAN_LOAD(name) vk.name = reinterpret_cast<PFN_vk##name>(get_function(instance, "vk" #name));

void LoadGlobalFunctions(const std::vector<std::string>& candidates) {
  std::string tried;
  for (const std::string& path : candidates) {
    get_function = reinterpret_cast<PFN_vkGetInstanceProcAddr>(FindEntryPoint(path));
    if (get_function) break;
    tried += (tried.empty() ? "" : ", ") + path;
  }
  if (!get_function) {
    Fail(kDeviceError, "The Vulkan loader was not found (tried ", tried,
         "). Install it (on Debian and Ubuntu: apt install libvulkan1 mesa-vulkan-drivers), "
         "or set RELAX_VULKAN_LOADER to its path.");
  }
#ifndef _WIN32
  pthread_atfork(nullptr, nullptr, NoteFork);
#endif
  VkInstance instance = VK_NULL_HANDLE;
  RELAX_VULKAN_GLOBAL_FUNCTIONS(RELAX_VULKAN_LOAD)
  if (!vk.EnumerateInstanceVersion) {
    Fail(kDeviceError, "The Vulkan loader knows only Vulkan 1.0, and 1.1 is needed. Update it.");
  }
}

void LoadInstanceFunctions(VkInstance instance) { RELAX_VULKAN_INSTANCE_FUNCTIONS(RELAX_VULKAN_LOAD) }

bool IsForked() { return forked; }

void RefuseIfForked() {
  if (!forked) return;
  Fail(kDeviceError,
       "This process was forked after Vulkan had started, and a driver does not survive that. Start workers "
       "with multiprocessing's \"spawn\", or fork before the first use of a device.");
}

void Check(VkResult result, const std::string& action) {
  if (result >= VK_SUCCESS) return;
  std::string prefix = "Vulkan could not " + action + ": ";
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY:
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      Fail(kDeviceError, prefix, "out of ", result == VK_ERROR_OUT_OF_HOST_MEMORY ? "host" : "device",
           " memory. Drop other models and tensors, or use smaller inputs.");
    case VK_ERROR_DEVICE_LOST:
      Fail(kDeviceError, prefix,
           "the device was lost, as after a driver reset. The next call gets a new device; old TVM tensors "
           "are gone.");
    default:
      Fail(kDeviceError, prefix, "the driver returned VkResult ", result,
           ". Update the driver, or choose another device.");
  }
}

}  // namespace relax_vulkan

// The Vulkan functions that we call, taken from the loader at run time, and how failures surface.
#pragma once

#define VK_NO_PROTOTYPES
#include <tvm/ffi/error.h>
#include <vulkan_core.h>

#include <cstdint>
#include <sstream>
#include <string>
#include <vector>

// clang-format off
#define RELAX_VULKAN_GLOBAL_FUNCTIONS(X) \
  X(CreateInstance) X(EnumerateInstanceExtensionProperties) X(EnumerateInstanceVersion)

#define RELAX_VULKAN_INSTANCE_FUNCTIONS(X) \
  X(AllocateCommandBuffers) X(AllocateDescriptorSets) X(AllocateMemory) X(BeginCommandBuffer) \
  X(BindBufferMemory) X(CmdBindDescriptorSets) X(CmdBindPipeline) X(CmdCopyBuffer) \
  X(CmdDispatchBase) X(FlushMappedMemoryRanges) X(InvalidateMappedMemoryRanges) \
  X(CmdFillBuffer) X(CmdPipelineBarrier) X(CmdPushConstants) X(CmdResetQueryPool) \
  X(CmdWriteTimestamp) X(CreateBuffer) X(CreateCommandPool) X(CreateComputePipelines) \
  X(CreateDebugUtilsMessengerEXT) X(CreateDescriptorPool) X(CreateDescriptorSetLayout) \
  X(CreateDevice) X(CreateFence) X(CreatePipelineLayout) X(CreateQueryPool) X(CreateShaderModule) \
  X(DestroyBuffer) X(DestroyCommandPool) X(DestroyDescriptorPool) X(DestroyDescriptorSetLayout) \
  X(DestroyDevice) X(DestroyFence) X(DestroyPipeline) X(DestroyPipelineLayout) X(DestroyQueryPool) \
  X(DestroyShaderModule) X(EndCommandBuffer) X(EnumerateDeviceExtensionProperties) \
  X(EnumeratePhysicalDevices) X(FreeMemory) X(GetBufferDeviceAddressKHR) \
  X(GetBufferMemoryRequirements) X(GetDeviceQueue) X(GetPhysicalDeviceFeatures2) \
  X(GetPhysicalDeviceMemoryProperties) X(GetPhysicalDeviceProperties) \
  X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceQueueFamilyProperties) X(GetQueryPoolResults) \
  X(MapMemory) X(QueueSubmit) X(ResetFences) X(UpdateDescriptorSets) X(WaitForFences) \
  X(CreatePipelineCache) X(DestroyPipelineCache) X(GetPipelineCacheData) \
  X(GetPipelineExecutableInternalRepresentationsKHR) X(GetPipelineExecutableStatisticsKHR) \
  X(GetPhysicalDeviceCooperativeMatrixPropertiesKHR)
// clang-format on

namespace relax_vulkan {

namespace ffi = tvm::ffi;

struct VulkanApi {
#define RELAX_VULKAN_DECLARE(name) PFN_vk##name name = nullptr;
  RELAX_VULKAN_GLOBAL_FUNCTIONS(RELAX_VULKAN_DECLARE)
  RELAX_VULKAN_INSTANCE_FUNCTIONS(RELAX_VULKAN_DECLARE)
#undef RELAX_VULKAN_DECLARE
};
extern VulkanApi vk;

// Opens the first of `candidates` that exists.
void LoadGlobalFunctions(const std::vector<std::string>& candidates);
void LoadInstanceFunctions(VkInstance instance);

// Whether this process is a fork of the one that loaded the driver. The driver's threads and locks did not
// come along, so every call into it may hang: work is refused, and objects are left to the system.
bool IsForked();
void RefuseIfForked();

// Python maps each kind to the class of that name in errors.py.
constexpr const char* kDeviceError = "relax_vulkan.DeviceError";
constexpr const char* kInputError = "relax_vulkan.InputError";
constexpr const char* kUnsupportedError = "relax_vulkan.UnsupportedError";

template <typename... Parts>
[[noreturn]] void Fail(const char* kind, const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw ffi::Error(kind, message.str(), "");
}

// `action` completes the sentence "Vulkan could not ...".
void Check(VkResult result, const std::string& action);

// Runs one of Vulkan's calls that first count their results and then fill them in.
template <typename Item, typename Call>
std::vector<Item> Enumerate(Call call, Item blank = {}) {
  uint32_t count = 0;
  call(&count, nullptr);
  std::vector<Item> items(count, blank);
  call(&count, items.data());
  items.resize(count);
  return items;
}

constexpr uint64_t RoundUp(uint64_t value, uint64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

}  // namespace relax_vulkan

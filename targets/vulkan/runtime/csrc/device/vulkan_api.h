// The Vulkan functions that we call, taken from the loader at run time, and how failures surface.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <initializer_list>
#include <string>
#include <vector>

#include "support/error.h"

// clang-format off
#define RVK_GLOBAL_FUNCTIONS(X) \
  X(CreateInstance) X(EnumerateInstanceExtensionProperties) X(EnumerateInstanceVersion)

#define RVK_INSTANCE_FUNCTIONS(X) \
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
  X(MapMemory) X(QueueSubmit) X(ResetCommandPool) X(ResetFences) X(UpdateDescriptorSets) X(WaitForFences) \
  X(CreatePipelineCache) X(DestroyPipelineCache) X(GetPipelineCacheData) \
  X(GetPipelineExecutableInternalRepresentationsKHR) X(GetPipelineExecutableStatisticsKHR) \
  X(GetPhysicalDeviceCooperativeMatrixPropertiesKHR)
// clang-format on

namespace rvk {

struct VulkanApi {
#define RVK_DECLARE(name) PFN_vk##name name = nullptr;
  RVK_GLOBAL_FUNCTIONS(RVK_DECLARE)
  RVK_INSTANCE_FUNCTIONS(RVK_DECLARE)
#undef RVK_DECLARE
};
extern VulkanApi vk;

// Opens the system's loader, or the one that RELAX_VULKAN_LOADER names.
void LoadGlobalFunctions();
void LoadInstanceFunctions(VkInstance instance);

// Whether this process is a fork of the one that loaded the driver. The driver's threads and locks did not
// come along, so every call into it may hang: work is refused, and objects are left to the system.
bool IsForked();
void RefuseIfForked();

// The value of one of our environment variables, which must be one of `choices`. It is empty if unset.
std::string Switch(const char* name, std::initializer_list<const char*> choices);

// `action` completes the sentence "Vulkan could not ...".
void Check(VkResult result, std::string_view action);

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

}  // namespace rvk

#include "context.h"

#include <tvm/ffi/extra/c_env_api.h>

namespace relax_vulkan {

Context::Context(const PhysicalDevice& physical, Options options) : physical(physical), options(options) {
  const float priority = 1;
  VkDeviceQueueCreateInfo queue{VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO};
  queue.queueFamilyIndex = physical.queue_family;
  queue.queueCount = 1;
  queue.pQueuePriorities = &priority;
  VkDeviceCreateInfo info{VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, &physical.features};
  info.queueCreateInfoCount = 1;
  info.pQueueCreateInfos = &queue;
  info.enabledExtensionCount = physical.extensions.size();
  info.ppEnabledExtensionNames = physical.extensions.data();
  Check(vk.CreateDevice(physical.handle, &info, nullptr, &handle), "open the device");
  vk.GetDeviceQueue(handle, physical.queue_family, 0, &queue_);
}

Context::~Context() {
  if (!IsForked()) vk.DestroyDevice(handle, nullptr);
}

void Context::Check(VkResult result, const std::string& action) {
  if (result == VK_ERROR_DEVICE_LOST) lost = true;
  relax_vulkan::Check(result, action);
}

void Context::Submit(VkCommandBuffer commands, VkFence fence) {
  VkSubmitInfo info{VK_STRUCTURE_TYPE_SUBMIT_INFO};
  info.commandBufferCount = 1;
  info.pCommandBuffers = &commands;
  std::lock_guard lock(queue_mutex_);
  Check(lost ? VK_ERROR_DEVICE_LOST : vk.QueueSubmit(queue_, 1, &info, fence), "submit work");
}

void Context::Wait(VkFence fence) {
  constexpr uint64_t kSliceNanoseconds = 50'000'000;
  VkResult result;
  while ((result = vk.WaitForFences(handle, 1, &fence, VK_TRUE, kSliceNanoseconds)) == VK_TIMEOUT) {
    if (TVMFFIEnvCheckSignals() != 0) throw ffi::EnvErrorAlreadySet();
  }
  Check(result, "finish its work");
}

}  // namespace relax_vulkan

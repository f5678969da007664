#include "device/context.h"

#include <algorithm>

namespace rvk {

Options::Options(const PhysicalDevice& physical)
    : poison_memory(Switch("RELAX_VULKAN_POISON", {"0", "1"}) == "1"),
      submit_work(SubmitBudget(physical.info, physical.report)) {
  const std::string memory = Switch("RELAX_VULKAN_MEMORY", {"staging", "unified"});
  unified_memory = memory.empty() ? SharesHostMemory(physical.report) : memory == "unified";
}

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

void Context::Check(VkResult result, std::string_view action) {
  if (result == VK_ERROR_DEVICE_LOST) lost = true;
  rvk::Check(result, action);
}

void Context::Submit(VkCommandBuffer commands, VkFence fence) {
  VkSubmitInfo info{VK_STRUCTURE_TYPE_SUBMIT_INFO};
  info.commandBufferCount = 1;
  info.pCommandBuffers = &commands;
  std::lock_guard lock(queue_mutex_);
  Check(lost ? VK_ERROR_DEVICE_LOST : vk.QueueSubmit(queue_, 1, &info, fence), "submit work");
}

bool Context::Wait(VkFence fence, Deadline deadline) {
  // A slice ends now and then, since another thread may be the one to learn that the device is lost.
  constexpr std::chrono::nanoseconds kSlice = std::chrono::seconds(1);
  for (;;) {
    const std::chrono::nanoseconds left = deadline ? *deadline - Clock::now() : kSlice;
    const int64_t timeout = std::clamp<int64_t>(left.count(), 0, kSlice.count());
    const VkResult result = vk.WaitForFences(handle, 1, &fence, VK_TRUE, timeout);
    Check(result == VK_TIMEOUT && lost ? VK_ERROR_DEVICE_LOST : result, "finish its work");
    if (result != VK_TIMEOUT) return true;
    if (deadline && left <= kSlice) return false;
  }
}

}  // namespace rvk

// A logical device and its queue. Every object made from it keeps it alive.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "instance.h"

namespace relax_vulkan {

// Policy that Python chooses.
struct Options {
  bool unified_memory;  // map device memory, instead of copying through staging buffers
  bool poison_memory;   // fill fresh memory with NaN
  int64_t loop_budget;  // 0 if the driver has none
  double submit_work;   // operations, over all invocations, after which a submit is cut
  // Indices of memory types, best first: for tensors, and for what only the host and copies touch.
  std::vector<uint32_t> device_memory_types, host_memory_types;
};

class Context {
 public:
  Context(const PhysicalDevice& physical, Options options);
  Context(const Context&) = delete;
  ~Context();

  // Like the free function, and remembers a lost device.
  void Check(VkResult result, const std::string& action);
  void Submit(VkCommandBuffer commands, VkFence fence);
  // Waits in slices, and throws when the user interrupts.
  void Wait(VkFence fence);

  const PhysicalDevice& physical;
  const Options options;
  VkDevice handle = VK_NULL_HANDLE;
  std::atomic<bool> lost{false};

 private:
  std::mutex queue_mutex_;
  VkQueue queue_ = VK_NULL_HANDLE;
};

// Owns one Vulkan handle. Its holder must keep the Context alive.
template <typename Handle>
class Owned {
 public:
  using Destroy = void(VKAPI_PTR*)(VkDevice, Handle, const VkAllocationCallbacks*);

  Owned() = default;
  template <typename Create, typename Info>
  Owned(Context& context, Create create, Destroy destroy, const Info& info, const std::string& action) {
    Handle handle = VK_NULL_HANDLE;
    context.Check(create(context.handle, &info, nullptr, &handle), action);
    handle_ = {handle, Deleter{context.handle, destroy}};
  }
  operator Handle() const { return handle_.get(); }

 private:
  struct Deleter {
    VkDevice device;
    Destroy destroy;
    void operator()(Handle handle) const {
      if (!IsForked()) destroy(device, handle, nullptr);
    }
  };
  std::unique_ptr<std::remove_pointer_t<Handle>, Deleter> handle_{nullptr, Deleter{}};
};

}  // namespace relax_vulkan

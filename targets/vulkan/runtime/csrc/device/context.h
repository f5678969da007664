// A logical device and its queue. Every object made from it keeps it alive.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>

#include "device/instance.h"

namespace rvk {

using Clock = std::chrono::steady_clock;
// The end of a wait. Without one, the wait lasts for as long as it takes.
using Deadline = std::optional<Clock::time_point>;

struct Options {
  // The usual ones for a device, as the environment's switches change them.
  explicit Options(const PhysicalDevice& physical);

  bool unified_memory;  // Map device memory, instead of copying through staging buffers.
  bool poison_memory;   // Fill fresh memory with NaN.
  double submit_work;   // Operations, over all invocations, after which a submit is cut.
};

class Context {
 public:
  Context(const PhysicalDevice& physical, Options options);
  Context(const Context&) = delete;
  ~Context();

  // Like the free function, and remembers a lost device.
  void Check(VkResult result, std::string_view action);
  void Submit(VkCommandBuffer commands, VkFence fence);
  // Gives false if the deadline came first.
  bool Wait(VkFence fence, Deadline deadline);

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
  Owned(Context& context, Create create, Destroy destroy, const Info& info, std::string_view action) {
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

}  // namespace rvk

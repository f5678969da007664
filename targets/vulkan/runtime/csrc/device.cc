#include "device.h"

#include <cstring>

namespace relax_vulkan {
namespace {

constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkMemoryPropertyFlags kCached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
// Every device has coherent memory, so mapped ranges never need flushing.
constexpr VkMemoryPropertyFlags kMapped =
    VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;

constexpr uint64_t kStagingPiece = 4 << 20;
constexpr size_t kLongestStream = 1024;

std::vector<VkMemoryPropertyFlags> DeviceMemoryChoices(bool unified) {
  if (unified) return {kLocal | kMapped | kCached, kLocal | kMapped, kMapped};
  return {kLocal};
}

}  // namespace

Device::Device(const PhysicalDevice& physical, Options options)
    : context(std::make_shared<Context>(physical, options)),
      device_memory_(std::make_shared<Allocator>(context, DeviceMemoryChoices(options.unified_memory))),
      host_memory_(std::make_shared<Allocator>(context, std::vector{kMapped | kCached, kMapped})) {}

Buffer Device::Allocate(uint64_t size) {
  Buffer buffer = device_memory_->Allocate(size);
  if (context->options.poison_memory) {
    std::lock_guard lock(stream_mutex_);
    Pending().Poison(buffer);
    Flush();
  }
  return buffer;
}

std::shared_ptr<Recording> Device::NewRecording(bool timed) const {
  return std::make_shared<Recording>(context, host_memory_, timed);
}

void Device::Write(const void* from, const Buffer& to) {
  if (to.size == 0) return;
  std::lock_guard lock(stream_mutex_);
  Flush();
  if (to.Mapped()) return void(std::memcpy(to.Mapped(), from, to.size));
  for (uint64_t done = 0; done < to.size; done += kStagingPiece) {
    Buffer staging = AllocateStaging(std::min(kStagingPiece, to.size - done));
    std::memcpy(staging.Mapped(), static_cast<const char*>(from) + done, staging.size);
    Pending().Copy(staging, to.View(done, staging.size));
    Flush();
  }
}

void Device::Read(const Buffer& from, void* to) {
  if (from.size == 0) return;
  std::lock_guard lock(stream_mutex_);
  if (from.Mapped()) {
    Flush();
    return void(std::memcpy(to, from.Mapped(), from.size));
  }
  for (uint64_t done = 0; done < from.size; done += kStagingPiece) {
    Buffer staging = AllocateStaging(std::min(kStagingPiece, from.size - done));
    Pending().Copy(from.View(done, staging.size), staging);
    Flush();
    std::memcpy(static_cast<char*>(to) + done, staging.Mapped(), staging.size);
  }
}

void Device::Dispatch(std::shared_ptr<const Pipeline> pipeline, Launch launch) {
  std::lock_guard lock(stream_mutex_);
  Pending().Dispatch(std::move(pipeline), std::move(launch));
  // Pending work holds its tensors, so it must not pile up.
  if (pending_->commands() >= kLongestStream) Flush();
}

void Device::Copy(const Buffer& from, const Buffer& to) {
  std::lock_guard lock(stream_mutex_);
  Pending().Copy(from, to);
}

void Device::Synchronize() {
  std::lock_guard lock(stream_mutex_);
  Flush();
}

Recording& Device::Pending() {
  if (!pending_) pending_ = NewRecording(false);
  return *pending_;
}

void Device::Flush() {
  if (context->lost) Check(VK_ERROR_DEVICE_LOST, "reach the device");
  // `running_` outlives this call only when the user interrupts it.
  if (running_) running_->Wait();
  running_ = std::move(pending_);
  if (running_) running_->Run();
  running_.reset();
}

}  // namespace relax_vulkan

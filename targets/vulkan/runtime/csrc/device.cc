#include "device.h"

namespace relax_vulkan {
namespace {

constexpr uint64_t kStagingPiece = 4 << 20;
constexpr size_t kLongestStream = 1024;

}  // namespace

Device::Device(const PhysicalDevice& physical, Options options)
    : context(std::make_shared<Context>(physical, options)),
      device_memory_(
          std::make_shared<Allocator>(context, options.device_memory_types, options.unified_memory)),
      host_memory_(std::make_shared<Allocator>(context, options.host_memory_types, true)) {
  for (uint32_t type : options.host_memory_types) {
    if (physical.memory.memoryTypes[type].propertyFlags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT) {
      has_cached_memory_ = true;
    }
  }
}

bool Device::ReadsInPlace(const Buffer& buffer) const {
  return has_cached_memory_ ? buffer.IsHostCached() : buffer.IsMapped();
}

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
  if (to.IsMapped()) return to.WriteMapped(from);
  for (uint64_t done = 0; done < to.size; done += kStagingPiece) {
    Buffer staging = AllocateStaging(std::min(kStagingPiece, to.size - done));
    staging.WriteMapped(static_cast<const char*>(from) + done);
    Pending().Copy(staging, to.View(done, staging.size));
    Flush();
  }
}

void Device::Read(const Buffer& from, void* to) {
  if (from.size == 0) return;
  std::lock_guard lock(stream_mutex_);
  if (ReadsInPlace(from)) {
    Flush();
    return from.ReadMapped(to);
  }
  for (uint64_t done = 0; done < from.size; done += kStagingPiece) {
    Buffer staging = AllocateStaging(std::min(kStagingPiece, from.size - done));
    Pending().Copy(from.View(done, staging.size), staging);
    Flush();
    staging.ReadMapped(static_cast<char*>(to) + done);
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

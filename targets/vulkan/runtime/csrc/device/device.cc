#include "device/device.h"

#include "device/memory_types.h"

namespace rvk {
namespace {

constexpr uint64_t kStagingPiece = 4 << 20;
constexpr size_t kLongestStream = 1024;

}  // namespace

Device::Device(const PhysicalDevice& physical, Options options)
    : context(std::make_shared<Context>(physical, options)),
      device_memory_(std::make_shared<Allocator>(
          context, TensorMemoryTypes(physical.report, options.unified_memory), options.unified_memory)),
      host_memory_(std::make_shared<Allocator>(context, StagingMemoryTypes(physical.report), true)) {
  for (uint32_t type : StagingMemoryTypes(physical.report)) {
    if (physical.memory.memoryTypes[type].propertyFlags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT) {
      has_cached_memory_ = true;
    }
  }
}

template <typename Record>
void Device::RunNow(Record record) {
  Flush();
  Recording recording(context, host_memory_, false);
  record(recording);
  recording.Run();
}

bool Device::ReadsInPlace(const Buffer& buffer) const {
  return has_cached_memory_ ? buffer.IsHostCached() : buffer.IsMapped();
}

Buffer Device::Allocate(uint64_t size) {
  Buffer buffer = device_memory_->Allocate(size);
  if (context->options.poison_memory) {
    std::lock_guard lock(stream_mutex_);
    RunNow([&](Recording& recording) { recording.Fill(buffer, kPoison); });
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
    RunNow([&](Recording& recording) { recording.Copy(staging, to.View(done, staging.size)); });
  }
}

void Device::Read(const Buffer& from, void* to) {
  if (from.size == 0) return;
  std::lock_guard lock(stream_mutex_);
  if (ReadsInPlace(from)) {
    Flush();
    std::memcpy(to, from.ReadMapped(), from.size);
    return;
  }
  for (uint64_t done = 0; done < from.size; done += kStagingPiece) {
    Buffer staging = AllocateStaging(std::min(kStagingPiece, from.size - done));
    RunNow([&](Recording& recording) { recording.Copy(from.View(done, staging.size), staging); });
    std::memcpy(static_cast<char*>(to) + done, staging.ReadMapped(), staging.size);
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

bool Device::Synchronize(Deadline deadline) {
  std::lock_guard lock(stream_mutex_);
  return Flush(deadline);
}

Recording& Device::Pending() {
  if (!pending_) pending_ = NewRecording(false);
  return *pending_;
}

bool Device::Flush(Deadline deadline) try {
  if (context->lost) Check(VK_ERROR_DEVICE_LOST, "reach the device");
  // `running_` outlives this call only when the deadline ends it.
  while (running_ || pending_) {
    if (!running_) {
      running_ = std::move(pending_);
      running_->Start(true);
    }
    if (!running_->Wait(deadline)) return false;
    running_.reset();
  }
  return true;
} catch (...) {
  running_.reset();
  throw;
}

}  // namespace rvk

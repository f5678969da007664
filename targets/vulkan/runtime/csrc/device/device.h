// An open device: its memory, copies to and from the host, and a stream of work that runs once.
#pragma once

#include "device/recording.h"

namespace rvk {

// Any thread may call its methods.
class Device {
 public:
  Device(const PhysicalDevice& physical, Options options);

  const DeviceInfo& info() const { return context->physical.info; }
  uint64_t LargestAllocation() const { return device_memory_->Limit(); }

  Buffer Allocate(uint64_t size);
  // Memory that the host always maps: the far end of a recorded copy.
  Buffer AllocateStaging(uint64_t size) { return host_memory_->Allocate(size); }
  uint64_t Reserved() const { return device_memory_->Reserved() + host_memory_->Reserved(); }
  std::shared_ptr<Recording> NewRecording(bool timed) const;

  // Whether `Read` takes this buffer as it lies, without a copy to staging memory.
  bool ReadsInPlace(const Buffer& buffer) const;
  // These two come after everything in the stream, and are complete when they return.
  void Write(const void* from, const Buffer& to);
  void Read(const Buffer& from, void* to);

  // The stream, which serves TVM's virtual machine.
  void Dispatch(std::shared_ptr<const Pipeline> pipeline, Launch launch);
  void Copy(const Buffer& from, const Buffer& to);
  // Gives false if the deadline comes before the stream's end.
  bool Synchronize(Deadline deadline);

  const std::shared_ptr<Context> context;

 private:
  Recording& Pending();
  bool Flush(Deadline deadline = std::nullopt);
  // Runs one command after the stream, and waits for it.
  template <typename Record>
  void RunNow(Record record);

  std::shared_ptr<Allocator> device_memory_, host_memory_;
  bool has_cached_memory_ = false;
  std::mutex stream_mutex_;
  std::shared_ptr<Recording> pending_, running_;
};

}  // namespace rvk

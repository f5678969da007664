// A trace, with its tensors laid out on the device and its commands recorded.
#pragma once

#include "executor/arena.h"
#include "executor/resources.h"
#include "executor/trace.h"

namespace rvk {

// A caller's tensor on a device.
struct DeviceTensor {
  std::shared_ptr<Device> device;
  Buffer buffer;
  rvk_dtype dtype;
  Shape shape;
};

// The caller's tensors in one call, by the position of the input or output. Null stands for the host.
struct BoundTensors {
  std::vector<std::shared_ptr<const DeviceTensor>> inputs, outputs;
};

class Segment {
 public:
  struct Setting {
    const Resources& resources;
    const Resources::Entry& entry;
    const BoundTensors& bound;
    // It has no commands yet.
    std::shared_ptr<Recording> recording;
    // Gives the tensors memory in the device's arena, or the staging one. `beside` is what else must fit.
    std::function<std::vector<Buffer>(const std::vector<Lifetime>&, bool staging, uint64_t beside)> lay_out;
    // Whether another run may start before the host has read this one's outputs.
    bool is_queued;
  };

  // The first segment of a call, or the one after `last` once its read has found `found`.
  Segment(const Setting& setting, Tracer tracer, const Segment* last, Values found);

  void WriteInputs(const rvk_array* inputs) const;
  void Start(bool paced);
  // Gives false if the deadline comes first. Fails if a kernel has set a flag.
  bool Wait(Deadline deadline);
  void Abandon() { recording_->Abandon(); }
  const std::shared_ptr<Recording>& recording() const { return recording_; }

  // These three are for after a run.
  Values ReadNumbers() const;
  // Null for an output that went into the caller's tensor.
  const void* OutputData(size_t output) const;
  void AppendTimes(const Plan& plan, std::vector<rvk_kernel_time>& times) const;

  // Where this segment ends.
  Tracer tracer;
  // What the read before it found.
  const Values found;
  const Trace trace;
  // The tensors that lie in the device's arena.
  std::vector<Lifetime> lifetimes;

 private:
  // A range that the host writes or reads, and the memory in which it does: the same, or staging memory.
  struct Transfer {
    Buffer on_device, for_host;
    bool is_staged;
  };

  void FindMemory(const Setting& setting, const Segment* last);
  void BindOutputTensors(const Setting& setting);
  void FindTransfers(const Setting& setting);
  void Record(const Setting& setting);
  Buffer BufferOf(const View& view) const { return memory_[view.tensor].View(view.offset, view.size); }

  // By tensor. One that nothing uses has no memory.
  std::vector<Buffer> memory_;
  std::vector<int64_t> poisoned_before_;
  // By input, and by output. A segment that ends in a read has that as its only output.
  std::vector<std::optional<Transfer>> inputs_, outputs_;
  // Flags lie in host memory, so that reading them needs neither a copy nor a wait of its own.
  Buffer flags_;
  std::vector<char> cleared_flags_;
  std::shared_ptr<Recording> recording_;
};

}  // namespace rvk

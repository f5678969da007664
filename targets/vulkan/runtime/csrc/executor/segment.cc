#include "executor/segment.h"

#include <algorithm>

#include "executor/in_place.h"

namespace rvk {
namespace {

using Tensor = Trace::Tensor;

constexpr int64_t kNever = INT64_MAX;

// Each tensor's lifetime. The host writes an input before the first command, and reads after the last.
std::vector<Lifetime> Lifetimes(const Trace& trace) {
  std::vector<Lifetime> lifetimes;
  for (const Tensor& tensor : trace.tensors) {
    lifetimes.push_back({tensor.size, tensor.origin == Tensor::kInput ? -1 : kNever, -1});
  }
  int64_t position = 0;
  auto use = [&](const View& view) {
    lifetimes[view.tensor].first = std::min(lifetimes[view.tensor].first, position);
    lifetimes[view.tensor].last = position;
  };
  for (const Trace::Command& command : trace.commands) {
    for (const View& view : command.views) use(view);
    ++position;
  }
  if (trace.read) use(trace.read_view);
  for (const Trace::Output& output : trace.outputs) {
    if (output.view) use(*output.view);
  }
  return lifetimes;
}

// Checks the tensors that are to take outputs, and fits the trace to those that are inputs too.
Trace WithOutputTensors(Trace trace, const Segment::Setting& setting) {
  const BoundTensors& bound = setting.bound;
  for (size_t i = 0; i < trace.outputs.size(); ++i) {
    const auto& into = bound.outputs[i];
    if (!into) continue;
    const Port& port = setting.entry.plan->outputs[i];
    const Shape& shape = trace.outputs[i].shape;
    if (into->dtype != port.dtype || into->shape != shape) {
      Fail(RVK_ERROR_INPUT, "The output '", port.name, "' needs a device tensor of ", DtypeName(port.dtype),
           ShapeText(shape), ". Pass one.");
    }
    std::vector<bool> is_shared;
    for (const auto& input : bound.inputs) is_shared.push_back(input == into);
    if (std::count(is_shared.begin(), is_shared.end(), true) && !UpdateInPlace(trace, i, is_shared)) {
      Fail(RVK_ERROR_INPUT, "The tensor for '", port.name,
           "' is also an input, which the model cannot update in place. Pass a new one.");
    }
  }
  return trace;
}

}  // namespace

Segment::Segment(const Setting& setting, Tracer start, const Segment* last, Values numbers)
    : tracer(std::move(start)),
      found(std::move(numbers)),
      trace(WithOutputTensors(last ? tracer.Next(last->trace, found) : tracer.First(), setting)),
      memory_(trace.tensors.size()),
      poisoned_before_(trace.tensors.size(), kNever) {
  BindOutputTensors(setting);
  FindMemory(setting, last);
  FindTransfers(setting);
  Record(setting);
}

void Segment::BindOutputTensors(const Setting& setting) {
  for (size_t i = 0; i < trace.outputs.size(); ++i) {
    const DeviceTensor* into = setting.bound.outputs[i].get();
    if (!into) continue;
    const Trace::Output& output = trace.outputs[i];
    // A kernel's result goes straight to the first tensor that asks for it.
    const Tensor& tensor = trace.tensors[output.view->tensor];
    Buffer& memory = memory_[output.view->tensor];
    if (tensor.origin == Tensor::kAllocated && tensor.size == output.view->size && !memory.block) {
      memory = into->buffer;
    }
  }
}

void Segment::FindMemory(const Setting& setting, const Segment* last) {
  Device& device = *setting.resources.device;
  const std::vector<Lifetime> spans = Lifetimes(trace);
  std::vector<size_t> in_arena, apart;
  uint64_t beside = setting.resources.weight_bytes + setting.resources.state_bytes;
  if (!trace.flags.empty()) {
    cleared_flags_.resize(trace.flags.size() * kAlignment);
    flags_ = device.AllocateStaging(cleared_flags_.size());
  }
  for (size_t i = 0; i < trace.tensors.size(); ++i) {
    const Tensor& tensor = trace.tensors[i];
    if (tensor.origin == Tensor::kWeight) {
      memory_[i] = setting.entry.weights[tensor.index];
    } else if (tensor.origin == Tensor::kState) {
      memory_[i] = setting.entry.state[tensor.index];
    } else if (tensor.origin == Tensor::kCarried) {
      memory_[i] = last->memory_[tensor.index];
    } else if (tensor.origin == Tensor::kFlag) {
      memory_[i] = flags_.View(tensor.index * kAlignment, tensor.size);
    } else if (tensor.origin == Tensor::kInput && setting.bound.inputs[tensor.index]) {
      memory_[i] = setting.bound.inputs[tensor.index]->buffer;
    } else if (tensor.is_carried_on) {
      // The next segment lays the arena out anew.
      apart.push_back(i);
      beside = SaturatingSum(beside, tensor.size);
    } else if (!memory_[i].block && spans[i].first != kNever) {
      in_arena.push_back(i);
      lifetimes.push_back(spans[i]);
      if (device.context->options.poison_memory) poisoned_before_[i] = spans[i].first;
    }
  }
  std::vector<Buffer> placed = setting.lay_out(lifetimes, false, beside);
  for (size_t i = 0; i < placed.size(); ++i) memory_[in_arena[i]] = std::move(placed[i]);
  for (size_t i : apart) memory_[i] = device.Allocate(trace.tensors[i].size);
}

void Segment::FindTransfers(const Setting& setting) {
  Device& device = *setting.resources.device;
  inputs_.resize(setting.bound.inputs.size());
  for (size_t i = 0; i < trace.tensors.size(); ++i) {
    const Tensor& tensor = trace.tensors[i];
    if (tensor.origin == Tensor::kInput && !setting.bound.inputs[tensor.index]) {
      inputs_[tensor.index] = {memory_[i], memory_[i], !memory_[i].IsMapped()};
    }
  }
  auto to_read = [&](const View& view) {
    const Buffer buffer = BufferOf(view);
    if (setting.is_queued) return Transfer{buffer, device.AllocateStaging(buffer.size), true};
    return Transfer{buffer, buffer, !device.ReadsInPlace(buffer)};
  };
  if (trace.read) outputs_.push_back(to_read(trace.read_view));
  for (size_t i = 0; i < trace.outputs.size(); ++i) {
    const std::optional<View>& view = trace.outputs[i].view;
    outputs_.push_back(view && !setting.bound.outputs[i] ? std::optional(to_read(*view)) : std::nullopt);
  }

  std::vector<Transfer*> staged;
  std::vector<Lifetime> sizes;
  for (auto* side : {&inputs_, &outputs_}) {
    for (std::optional<Transfer>& transfer : *side) {
      if (!transfer || !transfer->is_staged || setting.is_queued) continue;
      staged.push_back(&*transfer);
      sizes.push_back({transfer->on_device.size, 0, 0});
    }
  }
  std::vector<Buffer> placed = setting.lay_out(sizes, true, 0);
  for (size_t i = 0; i < placed.size(); ++i) staged[i]->for_host = std::move(placed[i]);
}

void Segment::Record(const Setting& setting) {
  recording_ = setting.recording;
  for (const std::optional<Transfer>& input : inputs_) {
    if (input && input->is_staged) recording_->Copy(input->for_host, input->on_device);
  }
  int64_t position = 0;
  for (const Trace::Command& command : trace.commands) {
    std::vector<Buffer> buffers;
    buffers.reserve(command.views.size() + 1);
    for (const View& view : command.views) {
      if (poisoned_before_[view.tensor] == position) recording_->Fill(memory_[view.tensor], kPoison);
      buffers.push_back(BufferOf(view));
    }
    if (command.dispatch) {
      const PipelinePtr& pipeline = setting.entry.pipelines[command.dispatch->kernel];
      recording_->Dispatch(pipeline, pipeline->Bind(std::move(buffers), command.numbers));
    } else {
      recording_->Copy(buffers[0], buffers[1]);
    }
    ++position;
  }
  for (size_t i = 0; i < trace.outputs.size(); ++i) {
    if (!setting.bound.outputs[i]) continue;
    const Buffer result = BufferOf(*trace.outputs[i].view), into = setting.bound.outputs[i]->buffer;
    if (result.block != into.block || result.offset != into.offset) recording_->Copy(result, into);
  }
  for (const std::optional<Transfer>& output : outputs_) {
    if (output && output->is_staged) recording_->Copy(output->on_device, output->for_host);
  }
  recording_->Close();
}

void Segment::WriteInputs(const rvk_array* inputs) const {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i]) inputs_[i]->for_host.WriteMapped(inputs[i].data);
  }
}

void Segment::Start(bool paced) {
  if (flags_.block) flags_.WriteMapped(cleared_flags_.data());
  recording_->Start(paced);
}

bool Segment::Wait(Deadline deadline) {
  if (!recording_->Wait(deadline)) return false;
  const char* words = flags_.block ? flags_.ReadMapped() : nullptr;
  for (size_t i = 0; i < trace.flags.size(); ++i) {
    if (Number::Load(RVK_INT32, words + i * kAlignment).IsTrue())
      Fail(RVK_ERROR_INPUT, trace.flags[i]->message);
  }
  return true;
}

Values Segment::ReadNumbers() const {
  const char* data = outputs_[0]->for_host.ReadMapped();
  const rvk_dtype dtype = trace.read->dtype;
  Values numbers;
  for (size_t i = 0; i < trace.read->names.size(); ++i) {
    numbers.push_back(Number::Load(dtype, data + i * DtypeSize(dtype)));
  }
  return numbers;
}

const void* Segment::OutputData(size_t output) const {
  if (!trace.outputs[output].view) return trace.outputs[output].bytes.data();
  return outputs_[output] ? outputs_[output]->for_host.ReadMapped() : nullptr;
}

void Segment::AppendTimes(const Plan& plan, std::vector<rvk_kernel_time>& times) const {
  const std::vector<double> seconds = recording_->Times();
  auto next = seconds.begin();
  for (const Trace::Command& command : trace.commands) {
    if (!command.dispatch) continue;
    std::map<std::pair<size_t, uint64_t>, uint64_t> distinct;
    for (const View& view : command.views) distinct[{view.tensor, view.offset}] = view.size;
    uint64_t bytes = 0;
    for (auto [place, size] : distinct) bytes += size;
    const size_t call = command.dispatch->source;
    times.push_back({plan.kernels[command.dispatch->kernel].name.c_str(), plan.sources[call].c_str(), call,
                     bytes, *next++});
  }
}

}  // namespace rvk

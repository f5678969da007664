// Unrolls a plan, for one set of sizes and scalars, into straight lists of commands. It needs no device.
#pragma once

#include "plan/plan.h"

namespace rvk {

// A range of one of a trace's tensors.
struct View {
  size_t tensor;
  uint64_t offset, size;
};

// One segment of a plan: from its start or a host read, to the next read or its end.
struct Trace {
  struct Tensor {
    enum Origin { kWeight, kState, kInput, kFlag, kAllocated, kCarried };

    Origin origin;
    // Its position among the plan's weights, state or inputs, this trace's flags, or the last trace's
    // tensors.
    size_t index;
    // One that a loop allocates again and again takes its largest size.
    uint64_t size;
    // It may be used after the read.
    bool is_carried_on = false;
    // The position of the input that it is, in this segment or a later one.
    std::optional<size_t> input = std::nullopt;
  };
  // A dispatch, or without one a copy from the first view to the second.
  struct Command {
    const step::Dispatch* dispatch;
    std::vector<View> views;
    Values numbers;
    // The tensor that the dispatch only carries over, if it does no more.
    std::optional<View> carried_over = std::nullopt;
  };
  struct Output {
    Shape shape;
    // A scalar or a shape has its bytes instead.
    std::optional<View> view;
    std::vector<char> bytes;
  };

  std::vector<Tensor> tensors;
  std::vector<Command> commands;
  std::vector<const step::Flag*> flags;
  // The read at which it ends and what that reads, or else the plan's outputs.
  const step::Read* read = nullptr;
  View read_view{};
  std::vector<Output> outputs;
};

// A place in a plan, with the values and buffers that the steps before it have named.
class Tracer {
 public:
  // `inputs` must have passed CheckInputs. The plan and `fitting` must outlive the tracer.
  Tracer(const Plan& plan, const Fitting& fitting, const rvk_array* inputs);

  Trace First();
  // The segment after `last`, which this tracer gave, once its read has found `numbers`.
  Trace Next(const Trace& last, const Values& numbers);

 private:
  // The steps of one level that are still to come.
  struct Frame {
    const Steps* steps;
    size_t next = 0;
    const step::Loop* loop = nullptr;
    int64_t count = 0, stop = 0;
  };
  class Segment;

  const Plan* plan_;
  const Fitting* fitting_;
  std::vector<Frame> frames_;
  Values values_;
  std::vector<std::optional<View>> views_;
  std::vector<uint64_t> input_sizes_;
};

}  // namespace rvk

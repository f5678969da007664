// One entry point of a model, with its names turned into positions. targets/vulkan/plan/steps.py writes it,
// and documents the steps.
#pragma once

#include <variant>

#include "plan/kernel.h"
#include "support/arrays.h"

namespace rvk {

// Positions in a plan's `value_names` and `buffer_names`.
using Slot = size_t;
using BufferId = size_t;

struct Step;
using Steps = std::vector<Step>;

namespace step {

struct Let {
  Slot name;
  Expr value;
};
struct Require {
  Expr left, right;
  std::string message;
  bool is_assumption;
};
struct Allocate {
  BufferId buffer;
  Expr size;
};
struct Flag {
  BufferId buffer;
  std::string message;
};
struct Alias {
  BufferId name, buffer;
  std::optional<Expr> offset, size;
};
struct Copy {
  BufferId source, destination;
  Expr size;
};
struct Read {
  std::vector<Slot> names;
  BufferId buffer;
  rvk_dtype dtype;
};
struct Dispatch {
  size_t kernel, source;
  std::vector<BufferId> buffers;
  std::vector<Expr> numbers;
  std::optional<BufferId> carries_over;
};
struct Loop {
  Slot name;
  Expr start, stop;
  Steps body;
};
struct Break {};
struct Branch {
  Expr condition;
  Steps body, otherwise;
};
struct Prefer {
  Steps body, otherwise;
  // Those that `body` dispatches.
  std::set<size_t> kernels;
};

}  // namespace step

struct Step {
  std::variant<step::Let, step::Require, step::Allocate, step::Flag, step::Alias, step::Copy, step::Read,
               step::Dispatch, step::Loop, step::Break, step::Branch, step::Prefer>
      action;

  template <typename Kind>
  const Kind* As() const {
    return std::get_if<Kind>(&action);
  }
};

struct Port {
  std::string name;
  rvk_dtype dtype;
  std::vector<Expr> shape;
  // A tensor has a buffer. A scalar or a shape stays on the host, as `numbers`.
  std::optional<BufferId> buffer;
  std::vector<Expr> numbers;
};

struct Weight {
  BufferId buffer;
  rvk_dtype dtype;
  Shape shape;
  // Its bytes, as a position in the file's blobs.
  size_t blob;
};

// A tensor that lasts from call to call. Entry points share the one of a name.
struct State {
  std::string name;
  BufferId buffer;
  uint64_t size;
  // The blob that it starts as. Without one it starts as zeros.
  std::optional<size_t> initial;
};

struct Plan {
  // As in "x: float32[batch, 3]".
  std::string Format(const Port& port) const;
  std::string Format(const std::vector<Expr>& exprs) const;

  std::string name;
  std::vector<Port> inputs, outputs;
  std::vector<Weight> weights;
  std::vector<State> state;
  std::vector<Kernel> kernels;
  std::vector<std::string> sources;
  Steps steps;
  Names value_names, buffer_names;
  // The inputs define the values before this slot.
  Slot given_values = 0;
  // The position of the plan that takes a call for which an assumption of this one fails.
  std::optional<size_t> loose_plan;
  // Whether this is such a plan, which callers do not see.
  bool is_loose = false;
  // Whether an assumption may fail after a read, when the call is already under way.
  bool assumes_after_read = false;
};

// For each of a plan's kernels, whether the device can run it.
using Fitting = std::vector<bool>;
const Steps& Chosen(const step::Prefer& prefer, const Fitting& fitting);

// Calls `visit` with a step and those inside it: on both sides of a branch, and the chosen side of a
// `prefer`. Without `fitting`, it takes both sides of that too.
void Walk(const Step& step, const Fitting* fitting, const std::function<void(const Step&)>& visit);
std::set<size_t> DispatchedKernels(const Steps& steps, const Fitting* fitting);

}  // namespace rvk

#include "executor/in_place.h"

#include <algorithm>

namespace rvk {

bool UpdateInPlace(Trace& trace, size_t output, const std::vector<bool>& is_shared) {
  const View result = *trace.outputs[output].view;
  auto is_old = [&](const View& view) {
    const std::optional<size_t> input = trace.tensors[view.tensor].input;
    return input && is_shared[*input];
  };
  auto is_new = [&](const View& view) { return view.tensor == result.tensor; };
  auto uses = [](auto is_wanted) {
    return [is_wanted](const Trace::Command& command) {
      return std::any_of(command.views.begin(), command.views.end(), is_wanted);
    };
  };
  // Only a whole tensor that this segment allocates can lie in the caller's.
  const Trace::Tensor& tensor = trace.tensors[result.tensor];
  if (tensor.origin != Trace::Tensor::kAllocated || tensor.size != result.size) return false;

  const auto first = std::find_if(trace.commands.begin(), trace.commands.end(), uses(is_new));
  if (first == trace.commands.end() || !first->carried_over || !is_old(*first->carried_over) ||
      first->carried_over->size != result.size) {
    return false;
  }
  // Whatever reads the input later would find the new contents.
  if (std::any_of(first + 1, trace.commands.end(), uses(is_old))) return false;
  for (size_t other = 0; other < trace.outputs.size(); ++other) {
    const std::optional<View>& view = trace.outputs[other].view;
    if (other != output && view && (is_old(*view) || is_new(*view))) return false;
  }
  trace.commands.erase(first);
  return true;
}

}  // namespace rvk

#include "plan/plan.h"

#include <algorithm>

#include "support/error.h"

namespace rvk {

std::string Plan::Format(const Port& port) const {
  return Text(port.name, ": ", DtypeName(port.dtype), Format(port.shape));
}

std::string Plan::Format(const std::vector<Expr>& exprs) const {
  return "[" + Join(exprs, ", ", [&](const Expr& expr) { return expr.Format(value_names); }) + "]";
}

const Steps& Chosen(const step::Prefer& prefer, const Fitting& fitting) {
  const bool fits = std::all_of(prefer.kernels.begin(), prefer.kernels.end(),
                                [&](size_t kernel) { return fitting[kernel]; });
  return fits ? prefer.body : prefer.otherwise;
}

void Walk(const Step& step, const Fitting* fitting, const std::function<void(const Step&)>& visit) {
  auto walk = [&](const Steps& steps) {
    for (const Step& inner : steps) Walk(inner, fitting, visit);
  };
  visit(step);
  if (const auto* loop = step.As<step::Loop>()) {
    walk(loop->body);
  } else if (const auto* branch = step.As<step::Branch>()) {
    walk(branch->body);
    walk(branch->otherwise);
  } else if (const auto* prefer = step.As<step::Prefer>(); prefer && fitting) {
    walk(Chosen(*prefer, *fitting));
  } else if (prefer) {
    walk(prefer->body);
    walk(prefer->otherwise);
  }
}

std::set<size_t> DispatchedKernels(const Steps& steps, const Fitting* fitting) {
  std::set<size_t> kernels;
  for (const Step& outer : steps) {
    Walk(outer, fitting, [&](const Step& step) {
      if (const auto* dispatch = step.As<step::Dispatch>()) kernels.insert(dispatch->kernel);
    });
  }
  return kernels;
}

}  // namespace rvk

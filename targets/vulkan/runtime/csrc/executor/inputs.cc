#include "executor/inputs.h"

#include <algorithm>

#include "support/error.h"

namespace rvk {
namespace {

// A bound on the rank that a caller states, whose sizes are read before they are compared.
constexpr size_t kHighestRank = 1024;

// The numbers in an input that stays on the host, which has its port's shape.
Values NumbersOf(const Port& port, const rvk_array& array) {
  Values numbers;
  for (size_t i = 0; i < port.numbers.size(); ++i) {
    numbers.push_back(
        Number::Load(port.dtype, static_cast<const char*>(array.data) + i * DtypeSize(port.dtype)));
  }
  return numbers;
}

Error WrongShape(const Plan& plan, const Port& port, const rvk_array& array, const std::string& detail = "") {
  // An input that is itself a shape is shown by its numbers.
  const bool is_shape = !port.buffer && !port.shape.empty();
  Shape given = ShapeOf(array);
  if (is_shape && array.rank == 1 && array.dtype == RVK_INT64) {
    const auto* sizes = static_cast<const char*>(array.data);
    given.resize(std::min<uint64_t>(array.shape[0], kHighestRank));
    for (size_t i = 0; i < given.size(); ++i) given[i] = Number::Load(RVK_INT64, sizes + 8 * i).bits;
  }
  return Error(RVK_ERROR_INPUT,
               Text("The input '", port.name, "' has the shape ", ShapeText(given), ", but the model takes ",
                    plan.Format(is_shape ? port.numbers : port.shape), detail,
                    ". Reshape it, or compile the model for this shape."));
}

}  // namespace

void CheckInputs(const Plan& plan, const rvk_array* inputs, size_t count) {
  if (count != plan.inputs.size()) {
    const std::string ports = Join(plan.inputs, "; ", [&](const Port& port) { return plan.Format(port); });
    Fail(RVK_ERROR_INPUT, "The model takes ", plan.inputs.size(), " inputs, but got ", count,
         ". Pass these, in order: ", ports.empty() ? "none" : ports, ".");
  }
  for (size_t i = 0; i < count; ++i) {
    const Port& port = plan.inputs[i];
    const rvk_array& array = inputs[i];
    if (array.dtype != port.dtype) {
      const char* given = DtypeName(array.dtype);
      Fail(RVK_ERROR_INPUT, "The input '", port.name, "' has the dtype ", given ? given : Text(array.dtype),
           ", but the model takes ", DtypeName(port.dtype), ". Convert it.");
    }
    const int64_t* sizes = array.shape;
    if (array.rank > kHighestRank || (array.rank && !sizes) ||
        std::any_of(sizes, sizes + array.rank, [](int64_t size) { return size < 0; })) {
      Fail(RVK_ERROR_INPUT, "The input '", port.name,
           "' has no valid shape. Give a size of 0 or more for each axis.");
    }
    if (!port.buffer && !array.data && !std::count(sizes, sizes + array.rank, 0)) {
      Fail(RVK_ERROR_INPUT, "The input ", plan.Format(port),
           " stays on the host. Pass its data, and no tensor.");
    }
  }
}

Values BindInputs(const Plan& plan, const rvk_array* inputs) {
  Values values(plan.value_names.size());
  std::vector<std::tuple<size_t, const Expr*, Number>> claims;
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    const Port& port = plan.inputs[i];
    auto bind = [&](const Expr& expr, Number actual) {
      if (expr.IsName() && values[expr.slot].kind == Number::kUndefined) {
        values[expr.slot] = actual;
      } else {
        claims.emplace_back(i, &expr, actual);
      }
    };
    if (inputs[i].rank != port.shape.size()) throw WrongShape(plan, port, inputs[i]);
    for (size_t axis = 0; axis < port.shape.size(); ++axis) {
      const int64_t size = inputs[i].shape[axis];
      if (!port.buffer && size != port.shape[axis].constant.bits) throw WrongShape(plan, port, inputs[i]);
      bind(port.shape[axis], Number::Integer(size));
    }
    if (port.buffer) continue;
    const Values numbers = NumbersOf(port, inputs[i]);
    for (size_t k = 0; k < numbers.size(); ++k) bind(port.numbers[k], numbers[k]);
  }
  // Fixed sizes come first, since no loose plan can mend a wrong one.
  std::stable_partition(claims.begin(), claims.end(),
                        [](const auto& claim) { return std::get<1>(claim)->IsConstant(); });
  for (const auto& [i, expr, actual] : claims) {
    const Number wanted = expr->Evaluate(values);
    if (wanted == actual) continue;
    if (expr->IsConstant()) throw WrongShape(plan, plan.inputs[i], inputs[i]);
    const std::string detail = Text(", where ", expr->Format(plan.value_names), " is ", wanted.ToText(),
                                    " and not ", actual.ToText());
    throw FailedAssumption(WrongShape(plan, plan.inputs[i], inputs[i], detail).what());
  }
  return values;
}

}  // namespace rvk

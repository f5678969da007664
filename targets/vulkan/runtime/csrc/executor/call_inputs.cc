#include "executor/call_inputs.h"

#include <algorithm>

#include "executor/inputs.h"

namespace rvk {
namespace {

// ByteSize would need a copy of the shape.
uint64_t BytesOf(const rvk_array& array) {
  uint64_t bytes = DtypeSize(array.dtype);
  for (size_t axis = 0; axis < array.rank; ++axis) bytes *= array.shape[axis];
  return bytes;
}

}  // namespace

void DescribeTensors(std::vector<rvk_array>& inputs) {
  for (rvk_array& input : inputs) {
    if (!input.tensor) continue;
    const DeviceTensor& tensor = *input.tensor->tensor;
    input = {tensor.dtype, tensor.shape.size(), tensor.shape.data(), nullptr, input.tensor};
  }
}

void CallInputs::Take(const Plan& plan, const rvk_call& call) {
  // With a wrong count, the arrays themselves are not to be trusted.
  arrays_.assign(call.inputs, call.inputs + (call.input_count == plan.inputs.size() ? call.input_count : 0));
  copies_.resize(std::max(copies_.size(), arrays_.size()));
  DescribeTensors(arrays_);
  CheckInputs(plan, arrays_.data(), call.input_count);
}

void CallInputs::RequireData(const Plan& plan) const {
  for (size_t i = 0; i < arrays_.size(); ++i) {
    if (arrays_[i].data || arrays_[i].tensor || BytesOf(arrays_[i]) == 0) continue;
    Fail(RVK_ERROR_INPUT, "The input '", plan.inputs[i].name, "' has no data. Pass its data, or a tensor.");
  }
}

void CallInputs::AppendKey(const Plan& plan, std::vector<int64_t>& key) const {
  for (size_t i = 0; i < arrays_.size(); ++i) {
    const rvk_array& input = arrays_[i];
    const Port& port = plan.inputs[i];
    key.insert(key.end(), {Identity(input.tensor), int64_t(input.rank)});
    key.insert(key.end(), input.shape, input.shape + input.rank);
    if (port.buffer || BytesOf(input) != port.numbers.size() * DtypeSize(input.dtype)) continue;
    const auto* data = static_cast<const char*>(input.data);
    key.insert(key.end(), data, data + BytesOf(input));
  }
}

void CallInputs::OwnShapes() {
  for (size_t i = 0; i < arrays_.size(); ++i) {
    copies_[i].shape = ShapeOf(arrays_[i]);
    arrays_[i].shape = copies_[i].shape.data();
  }
}

void CallInputs::OwnDataWithin(const std::vector<rvk_array>& arrays) {
  for (size_t i = 0; i < arrays_.size(); ++i) {
    const auto address = reinterpret_cast<uintptr_t>(arrays_[i].data);
    auto holds_it = [&](const rvk_array& array) {
      return array.data && address - reinterpret_cast<uintptr_t>(array.data) < BytesOf(array);
    };
    if (std::any_of(arrays.begin(), arrays.end(), holds_it)) OwnData(i);
  }
}

void CallInputs::OwnAll() {
  OwnShapes();
  for (size_t i = 0; i < arrays_.size(); ++i) {
    if (arrays_[i].data) OwnData(i);
    if (arrays_[i].tensor) arrays_[i].tensor = &(copies_[i].tensor = *arrays_[i].tensor);
  }
}

void CallInputs::Release() {
  for (Copy& copy : copies_) {
    copy.data = std::vector<char>();
    copy.tensor = {};
  }
}

void CallInputs::OwnData(size_t input) {
  const auto* data = static_cast<const char*>(arrays_[input].data);
  if (data != copies_[input].data.data()) copies_[input].data.assign(data, data + BytesOf(arrays_[input]));
  arrays_[input].data = copies_[input].data.data();
}

}  // namespace rvk

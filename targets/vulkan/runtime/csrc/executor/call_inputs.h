// The inputs of the call under way. They point to the caller's memory until a copy is needed.
#pragma once

#include "executor/segment.h"

// The C API's handle.
struct rvk_tensor {
  std::shared_ptr<const rvk::DeviceTensor> tensor;
};

namespace rvk {

// It keeps its vectors from call to call, so that a warm call allocates nothing.
class CallInputs {
 public:
  // Checks the call's arrays against the plan's ports, and fills in the type and the shape of each tensor.
  void Take(const Plan& plan, const rvk_call& call);
  void RequireData(const Plan& plan) const;
  // Appends all that a recording takes from the inputs.
  void AppendKey(const Plan& plan, std::vector<int64_t>& key) const;

  // These copy what the caller's memory may not keep for long enough.
  void OwnShapes();
  void OwnDataWithin(const std::vector<rvk_array>& arrays);
  void OwnAll();
  // The data of the arrays may not be read afterwards.
  void Release();

  const std::vector<rvk_array>& arrays() const { return arrays_; }

 private:
  struct Copy {
    Shape shape;
    std::vector<char> data;
    rvk_tensor tensor;
  };

  void OwnData(size_t input);

  std::vector<rvk_array> arrays_;
  std::vector<Copy> copies_;
};

// Fills in the type and the shape of each input that is a tensor.
void DescribeTensors(std::vector<rvk_array>& inputs);

// What tells a tensor from all others that are alive, and 0 for none.
inline int64_t Identity(const rvk_tensor* handle) {
  return handle ? reinterpret_cast<intptr_t>(handle->tensor.get()) : 0;
}

}  // namespace rvk

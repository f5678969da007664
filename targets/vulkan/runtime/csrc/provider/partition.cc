#include "provider/partition.h"

#include <algorithm>
#include <cstring>

#include "provider/context_node.h"

namespace rvk::provider {
namespace {

// It is 0 for a type that no partition takes.
rvk_dtype DtypeOf(ONNXTensorElementDataType type) {
  constexpr std::pair<ONNXTensorElementDataType, rvk_dtype> kDtypes[] = {
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL, RVK_BOOL},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8, RVK_INT8},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16, RVK_INT16},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32, RVK_INT32},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, RVK_INT64},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, RVK_UINT8},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16, RVK_UINT16},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32, RVK_UINT32},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64, RVK_UINT64},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, RVK_FLOAT16},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16, RVK_BFLOAT16},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, RVK_FLOAT32},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE, RVK_FLOAT64},
  };
  for (const auto& [theirs, ours] : kDtypes) {
    if (theirs == type) return ours;
  }
  return 0;
}

struct TensorType {
  rvk_dtype dtype;
  std::vector<int64_t> shape;
};

TensorType TypeOf(const OrtValue* value) {
  OrtTensorTypeAndShapeInfo* info = nullptr;
  Check(ort->GetTensorTypeAndShape(value, &info));
  const Owned<OrtTensorTypeAndShapeInfo> owned(info, ort->ReleaseTensorTypeAndShapeInfo);
  ONNXTensorElementDataType type;
  size_t rank = 0;
  Check(ort->GetTensorElementType(info, &type));
  Check(ort->GetDimensionsCount(info, &rank));
  std::vector<int64_t> shape(rank);
  Check(ort->GetDimensions(info, shape.data(), rank));
  return {DtypeOf(type), std::move(shape)};
}

Failure Mismatch() {
  return Failure(ORT_INVALID_GRAPH, "Its inputs or outputs are not those of its node, so its file may be ",
                 "another model's. Compile the model again.");
}

// The position in `list` of each of the names.
std::vector<size_t> Positions(const std::vector<std::string>& names, const std::vector<std::string>& list) {
  std::vector<size_t> positions;
  for (const std::string& name : names) {
    positions.push_back(std::find(list.begin(), list.end(), name) - list.begin());
    if (positions.back() == list.size()) throw Mismatch();
  }
  return positions;
}

void CopyOutput(const rvk_array& output, OrtKernelContext* context, size_t index) {
  OrtValue* value = nullptr;
  Check(ort->KernelContext_GetOutput(context, index, output.shape, output.rank, &value));
  if (!value || TypeOf(value).dtype != output.dtype) throw Mismatch();
  size_t size = rvk_dtype_size(output.dtype);
  for (size_t axis = 0; axis < output.rank; ++axis) size *= output.shape[axis];
  if (size == 0) return;
  void* data = nullptr;
  Check(ort->GetTensorMutableData(value, &data));
  std::memcpy(data, output.data, size);
}

}  // namespace

Partition::Partition(const OrtNode* node, const OrtNode* fused, const rvk_model* model, rvk_device* device,
                     const char* cache_folder)
    : OrtNodeComputeInfo{} {
  const rvk_entry* entries = nullptr;
  size_t count = 0;
  Check(rvk_model_entries(model, &entries, &count));
  const std::vector<std::string> inputs = InputNames(node);
  const std::vector<std::string> outputs = OutputNames(node);
  if (count != 1 || entries->input_count != inputs.size() || entries->output_count != outputs.size()) {
    throw Mismatch();
  }
  fused_input_of_port_ = Positions(inputs, InputNames(fused));
  port_of_fused_output_ = Positions(OutputNames(fused), outputs);
  rvk_session* session = nullptr;
  Check(rvk_session_create(model, device, cache_folder, &session));
  session_.reset(session);

  ort_version_supported = kApiVersion;
  CreateState = [](OrtNodeComputeInfo* self, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = self;
    return nullptr;
  };
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
    return Guard([&] { static_cast<Partition*>(self)->Run(context); });
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
}

void Partition::Run(OrtKernelContext* context) {
  std::vector<TensorType> types(fused_input_of_port_.size());
  std::vector<rvk_array> inputs(types.size());
  for (size_t port = 0; port < inputs.size(); ++port) {
    const OrtValue* value = nullptr;
    Check(ort->KernelContext_GetInput(context, fused_input_of_port_[port], &value));
    if (!value) throw Mismatch();
    const TensorType& type = types[port] = TypeOf(value);
    inputs[port] = {type.dtype, type.shape.size(), type.shape.data()};
    Check(ort->GetTensorData(value, &inputs[port].data));
  }
  const rvk_call call{0, inputs.size(), inputs.data()};
  const rvk_array* outputs = nullptr;
  const std::lock_guard lock(mutex_);
  Check(rvk_run(session_.get(), &call, &outputs));
  for (size_t index = 0; index < port_of_fused_output_.size(); ++index) {
    CopyOutput(outputs[port_of_fused_output_[index]], context, index);
  }
}

}  // namespace rvk::provider

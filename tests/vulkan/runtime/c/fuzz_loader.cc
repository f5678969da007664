// libFuzzer's entry point: opens the bytes as a model file, and unrolls its plans. `make fuzz-loader` runs it.
#include <rvk.h>

#include <algorithm>
#include <cstdlib>

#include "api/handles.h"
#include "device/float_controls.h"
#include "executor/inputs.h"

namespace {

using namespace rvk;

// Keeps the lengths in the header true, without which few mutations would get past it.
void MendLengths(std::string& file) {
  if (file.size() < 60) return;
  const bool is_old = file[8] != 3;
  const size_t header = is_old ? 60 : 32, lengths = is_old ? 12 : 16;
  const auto data = FieldAt<uint64_t>(file, lengths + 8);
  if (data > file.size() - header) return;
  const size_t plan_end = file.size() - data;
  if (!is_old) file.insert(plan_end, RoundUp(plan_end, kAlignment) - plan_end, ' ');
  const uint64_t plan = file.size() - header - data;
  std::memcpy(&file[lengths], &plan, sizeof(plan));
}

void Unroll(const Plan& plan, int64_t size, bool fits) {
  std::vector<Shape> shapes;
  std::vector<std::vector<int64_t>> numbers;
  std::vector<rvk_array> inputs;
  for (const Port& port : plan.inputs) {
    Shape& shape = shapes.emplace_back();
    for (const Expr& expr : port.shape) shape.push_back(expr.IsConstant() ? expr.constant.bits : size);
    const int64_t* data = numbers.emplace_back(2 * port.numbers.size() + 1, size).data();
    inputs.push_back({port.dtype, shape.size(), shape.data(), data, nullptr});
  }
  CheckInputs(plan, inputs.data(), inputs.size());
  const Fitting fitting(plan.kernels.size(), fits);
  Tracer tracer(plan, fitting, inputs.data());
  Trace trace = tracer.First();
  for (int reads = 0; trace.read && reads < 4; ++reads) {
    trace = tracer.Next(trace, Values(trace.read->names.size(), Number::Integer(size)));
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::string file(reinterpret_cast<const char*>(data), size);
  if (size % 16) MendLengths(file);
  // An exact block, so that a read past the end is seen.
  const std::vector<char> bytes(file.begin(), file.end());
  rvk_model* model;
  const rvk_status status = rvk_model_open_memory(bytes.data(), bytes.size(), &model);
  if (status == RVK_ERROR_INTERNAL) std::abort();
  if (status != RVK_OK) return 0;

  DeviceInfo device{};
  device.features.insert(std::begin(kFeatures), std::end(kFeatures));
  for (size_t blob = 0; blob < model->file.blobs.size(); ++blob) model->file.ReadBlob(blob, [](auto) {});
  for (const Plan& plan : *model->file.plans) {
    for (const Kernel& kernel : plan.kernels) {
      Misfit(kernel, device);
      PreservingSpecialValues(kernel.spirv, device);
    }
    for (int64_t size : {int64_t{0}, int64_t{5}, INT64_MAX}) {
      if (Guard([&] { Unroll(plan, size, size == 0); }) == RVK_ERROR_INTERNAL) std::abort();
    }
  }
  rvk_model_free(model);
  return 0;
}

// Carries a C++ value through tvm-ffi, and so through Python, as an opaque object.
#pragma once

#include <tvm/ffi/memory.h>
#include <tvm/ffi/object.h>

#include <variant>

#include "device.h"

namespace relax_vulkan {

using DevicePtr = std::shared_ptr<Device>;
using PipelinePtr = std::shared_ptr<const Pipeline>;
using RecordingPtr = std::shared_ptr<Recording>;

struct Box : ffi::Object {
  using Value = std::variant<const PhysicalDevice*, DevicePtr, Buffer, PipelinePtr, RecordingPtr>;
  explicit Box(Value value) : value(std::move(value)) {}

  Value value;
  TVM_FFI_DECLARE_OBJECT_INFO_FINAL("relax_vulkan.Box", Box, ffi::Object);
};

inline ffi::ObjectRef Wrap(Box::Value value) {
  return ffi::ObjectRef(ffi::make_object<Box>(std::move(value)));
}

template <typename Value>
const Value& Unwrap(ffi::AnyView box) {
  RefuseIfForked();
  return std::get<Value>(box.cast<const Box*>()->value);
}

}  // namespace relax_vulkan

// ONNX Runtime's C API, and how failures pass between it, librvk and the provider.
#pragma once

#include <onnxruntime_c_api.h>
#include <rvk.h>

#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "support/error.h"

namespace rvk::provider {

inline constexpr char kName[] = "VulkanExecutionProvider";
// The first release in which a plug-in can run nodes. Newer headers do not make the library need more.
inline constexpr uint32_t kApiVersion = 23;
static_assert(ORT_API_VERSION >= kApiVersion,
              "The provider needs the headers of ONNX Runtime 1.23 or later.");

// Set when ONNX Runtime loads the library.
inline const OrtApi* ort = nullptr;

struct Failure : std::runtime_error {
  template <typename... Parts>
  explicit Failure(OrtErrorCode code, const Parts&... parts) : runtime_error(Text(parts...)), code(code) {}
  OrtErrorCode code;
};

template <typename Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

inline void Check(OrtStatus* status) {
  const Owned<OrtStatus> owned(status, ort->ReleaseStatus);
  if (status) throw Failure(ort->GetErrorCode(status), ort->GetErrorMessage(status));
}

// No failure becomes ORT_EP_FAIL, after which ONNX Runtime's Python package would retry on the CPU.
inline void Check(rvk_status status) {
  if (status == RVK_OK) return;
  if (status == RVK_ERROR_DEVICE_LOST) {
    throw Failure(ORT_FAIL, "The Vulkan device was lost. Make a new session, which opens it again.");
  }
  const bool is_model = status == RVK_ERROR_MODEL || status == RVK_ERROR_UNSUPPORTED;
  const OrtErrorCode other = is_model ? ORT_INVALID_GRAPH : ORT_FAIL;
  throw Failure(status == RVK_ERROR_INPUT ? ORT_INVALID_ARGUMENT : other, rvk_error_message());
}

// Does the work of a function that ONNX Runtime calls, which must not throw.
template <typename Work>
OrtStatus* Guard(Work work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const Failure& failure) {
    return ort->CreateStatus(failure.code, failure.what());
  } catch (const std::bad_alloc&) {
    return ort->CreateStatus(ORT_FAIL, "The host is out of memory. Free some, or use smaller inputs.");
  } catch (const std::exception& error) {
    return ort->CreateStatus(ORT_FAIL, error.what());
  } catch (...) {
    return ort->CreateStatus(ORT_FAIL, "The Vulkan provider failed in an unknown way. Please report it.");
  }
}

}  // namespace rvk::provider

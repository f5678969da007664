#include "provider/options.h"

#include <charconv>

namespace rvk::provider {

Options::Options(const OrtSessionOptions* options) {
  // ONNX Runtime keeps a provider's options among the session's, behind this prefix.
  const std::string prefix = "ep.vulkanexecutionprovider.";
  OrtKeyValuePairs* entries = nullptr;
  Check(ort->GetSessionOptionsConfigEntries(options, &entries));
  const Owned<OrtKeyValuePairs> owned(entries, ort->ReleaseKeyValuePairs);
  const char* const* keys = nullptr;
  const char* const* values = nullptr;
  size_t count = 0;
  ort->GetKeyValuePairs(entries, &keys, &values, &count);
  for (size_t i = 0; i < count; ++i) {
    const std::string key = keys[i];
    const std::string value = values[i];
    if (key == "ep.context_file_path") {
      context_file_path = value;
    } else if (key == "ep.context_enable") {
      writes_contexts = value == "1";
    } else if (key == prefix + "device") {
      device = value;
    } else if (key == prefix + "cache_folder") {
      cache_folder = value;
    } else if (key == prefix + "context_folder") {
      context_folder = value;
    } else if (key.rfind(prefix, 0) == 0) {
      unknown_key = key.substr(prefix.size());
    }
  }
}

void Options::Validate() const {
  if (unknown_key) {
    throw Failure(ORT_INVALID_ARGUMENT, "The Vulkan provider has no option `", *unknown_key,
                  "`. Its options are device, cache_folder and context_folder. Give the compiler's to ",
                  "`relax-vulkan compile --onnxruntime`.");
  }
  if (writes_contexts) {
    throw Failure(ORT_INVALID_ARGUMENT, "The Vulkan provider runs models that are compiled already. Unset ",
                  "ep.context_enable, and write the model with `relax-vulkan compile --onnxruntime`.");
  }
}

size_t Options::DeviceIndex() const {
  size_t index = 0;
  const char* end = device.data() + device.size();
  const auto read = std::from_chars(device.data(), end, index);
  if (read.ec != std::errc() || read.ptr != end) {
    throw Failure(ORT_INVALID_ARGUMENT, "The provider's option `device` is '", device,
                  "'. Give an index from `relax-vulkan devices`.");
  }
  return index;
}

}  // namespace rvk::provider

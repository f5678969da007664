// What a session's options say to the provider. docs/onnxruntime.md lists them.
#pragma once

#include "provider/ort.h"

namespace rvk::provider {

struct Options {
  explicit Options(const OrtSessionOptions* options);
  // Throws if they ask for what the provider cannot do.
  void Validate() const;
  size_t DeviceIndex() const;

  std::string device = "0";
  std::string cache_folder;
  std::optional<std::string> context_folder;
  // Where a model in memory would lie.
  std::optional<std::string> context_file_path;
  bool writes_contexts = false;
  std::optional<std::string> unknown_key;
};

}  // namespace rvk::provider

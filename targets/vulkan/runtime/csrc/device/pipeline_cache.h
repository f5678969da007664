// Builds pipelines, and keeps what the driver made of each in a folder. No fault in the folder is an error.
#pragma once

#include <filesystem>

#include "device/pipeline.h"

namespace rvk {

using PipelinePtr = std::shared_ptr<const Pipeline>;

class PipelineCache {
 public:
  // With a null `folder`, nothing is kept.
  PipelineCache(std::shared_ptr<Context> context, const char* folder);

  // Builds on all the host's cores.
  std::vector<PipelinePtr> Build(const std::vector<std::shared_ptr<const Kernel>>& kernels);

 private:
  PipelinePtr BuildOne(std::shared_ptr<const Kernel> kernel);
  std::filesystem::path PathOf(const Kernel& kernel) const;
  void Trim() const;

  std::shared_ptr<Context> context_;
  std::filesystem::path folder_;
  std::atomic<bool> has_grown_{false};
};

}  // namespace rvk

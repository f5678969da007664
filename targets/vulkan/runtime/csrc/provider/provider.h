// The provider of one session. It claims our EPContext nodes, and puts each on the device.
#pragma once

#include <filesystem>

#include "provider/partition.h"

namespace rvk::provider {

class Provider : public OrtEp {
 public:
  Provider(const OrtSessionOptions* options, const OrtLogger* logger);

 private:
  void Claim(const OrtGraph* graph, OrtEpGraphSupportInfo* claims);
  std::optional<std::filesystem::path> FolderOf(const OrtGraph* graph) const;
  std::unique_ptr<Partition> Load(const OrtGraph* graph, const OrtNode* fused);

  std::optional<std::string> device_option_;
  std::optional<std::string> cache_folder_;
  std::optional<std::string> context_folder_;
  // Where a model in memory would lie.
  std::optional<std::string> context_file_path_;
  bool writes_contexts_;
  const OrtLogger* logger_;
  std::shared_ptr<rvk_device> device_;
};

}  // namespace rvk::provider

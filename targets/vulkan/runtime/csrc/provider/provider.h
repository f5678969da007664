// The provider of one session. It claims our EPContext nodes, and puts each on the device.
#pragma once

#include <filesystem>

#include "provider/options.h"
#include "provider/partition.h"

namespace rvk::provider {

class Provider : public OrtEp {
 public:
  Provider(const OrtSessionOptions* options, const OrtLogger* logger);

 private:
  void Claim(const OrtGraph* graph, OrtEpGraphSupportInfo* claims);
  std::optional<std::filesystem::path> FolderOf(const OrtGraph* graph) const;
  std::unique_ptr<Partition> Load(const OrtGraph* graph, const OrtNode* fused);

  Options options_;
  const OrtLogger* logger_;
  std::shared_ptr<rvk_device> device_;
};

}  // namespace rvk::provider

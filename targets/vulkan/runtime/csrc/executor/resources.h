// What a model keeps on its device from call to call: weights, state and pipelines.
#pragma once

#include <future>

#include "device/device.h"
#include "device/pipeline_cache.h"
#include "plan/model_file.h"

namespace rvk {

class Resources {
 public:
  // What one entry point uses, in the order of its plan's lists.
  struct Entry {
    const Plan* plan;
    Fitting fitting;
    // Null for a kernel that this device never dispatches.
    std::vector<PipelinePtr> pipelines;
    std::vector<Buffer> weights, state;
    bool is_ready;
  };

  // Refuses what the device cannot run or hold before it allocates anything.
  Resources(const ModelFile& file, std::shared_ptr<Device> device, const char* cache_folder);

  void ResetState();
  // Continues from the state of another model on the same device, by name.
  void TakeState(const Resources& other);
  // Few calls need a loose plan, so its pipelines wait for the first that does.
  const Entry& Ready(size_t entry);

  const std::shared_ptr<Device> device;
  std::vector<Entry> entries;
  // By blob, so that entry points share them.
  std::map<size_t, Buffer> weights;
  uint64_t weight_bytes = 0, state_bytes = 0;

 private:
  void RequireLeastRoom(const ModelFile& file);
  // Refuses at once a kernel that does not fit, and builds the others meanwhile.
  std::future<void> StartPipelines(const std::vector<Entry*>& wanted);
  void Upload(const ModelFile& file);

  std::shared_ptr<const Plans> plans_;
  std::optional<std::string> cache_folder_;
  std::map<std::string, std::pair<const State*, Buffer>> state_;
};

Fitting KernelsThatFit(const Plan& plan, const DeviceInfo& device);

}  // namespace rvk

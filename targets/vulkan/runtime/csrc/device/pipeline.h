// A kernel built for a device, and the one place where its arguments are checked and packed.
#pragma once

#include "device/memory.h"
#include "plan/kernel.h"

namespace rvk {

constexpr uint32_t kGuaranteedGrid = 65535;

// One call of a kernel.
struct Launch {
  std::vector<Buffer> tensors;
  std::vector<char> arguments;
  std::array<uint32_t, 3> grid{1, 1, 1};
  // Operations of one workgroup, over all its invocations.
  double workgroup_work = 0;

  bool Empty() const { return grid[0] == 0 || grid[1] == 0 || grid[2] == 0; }
};

// What a driver says of a pipeline, under its own names.
struct Inspection {
  std::vector<std::pair<std::string, Number>> statistics;
  std::vector<std::pair<std::string, std::string>> listings;
};

class Pipeline {
 public:
  // `cache` holds what the driver kept from an earlier build, if anything, and takes what it keeps now.
  Pipeline(std::shared_ptr<Context> context, std::shared_ptr<const Kernel> kernel, std::string& cache,
           bool inspectable = false);

  // Of an inspectable pipeline. Many drivers say nothing.
  Inspection Inspect() const;

  // `numbers` are the scalars, then the launch extents.
  Launch Bind(std::vector<Buffer> tensors, const Values& numbers) const;

  const std::shared_ptr<Context> context;
  const std::shared_ptr<const Kernel> kernel;
  const uint32_t push_constant_bytes;
  Owned<VkDescriptorSetLayout> set_layout;
  Owned<VkPipelineLayout> layout;
  Owned<VkPipeline> handle;

 private:
  void PackScalar(const Kernel::Scalar& scalar, Number value, Launch& launch) const;
  void PackTensor(size_t index, Launch& launch) const;
  void SetExtent(int axis, int64_t extent, Launch& launch) const;
  void CheckLoopBudget(const Values& scalars) const;
};

}  // namespace rvk

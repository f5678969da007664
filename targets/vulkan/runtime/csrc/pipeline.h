// A kernel built for a device, and the one place where its arguments are checked and packed.
#pragma once

#include <tvm/ffi/container/map.h>
#include <tvm/ffi/dtype.h>
#include <tvm/ffi/function.h>

#include <array>
#include <optional>

#include "memory.h"

namespace relax_vulkan {

// Mirrors the Kernel record in kernel.py, which documents the fields.
struct Interface {
  struct Binding {
    bool writes;
    std::optional<int64_t> address_offset;
    uint64_t element_bytes;
  };
  struct Scalar {
    std::string name;
    DLDataType dtype;
    int64_t offset;
  };

  std::string name;
  std::vector<Binding> bindings;
  std::vector<Scalar> scalars;
  std::vector<std::string> launch_params;
  std::array<int64_t, 3> workgroup_size;
  std::optional<int64_t> subgroup_size;
  int64_t argument_bytes;
  bool arguments_in_buffer;
  bool takes_grid_origin;
  // Each is an integer, or a function of the scalars.
  ffi::Any loop_iterations, work;
};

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

class Pipeline {
 public:
  // `cache` holds what the driver kept from an earlier build, if anything, and takes what it keeps now.
  Pipeline(std::shared_ptr<Context> context, const ffi::Bytes& spirv, Interface signature, std::string& cache,
           bool inspectable);

  // What the driver says of an inspectable pipeline: numbers and listings, under its own names.
  ffi::Map<ffi::String, ffi::Any> Inspect() const;

  // `values` are the scalars, then the launch extents.
  Launch Bind(std::vector<Buffer> tensors, ffi::PackedArgs values) const;

  const std::shared_ptr<Context> context;
  const Interface signature;
  const uint32_t push_constant_bytes;
  Owned<VkDescriptorSetLayout> set_layout;
  Owned<VkPipelineLayout> layout;
  Owned<VkPipeline> handle;

 private:
  void PackScalar(const Interface::Scalar& scalar, ffi::AnyView value, Launch& launch) const;
  void PackTensor(size_t index, Launch& launch) const;
  void SetExtent(const std::string& tag, int64_t extent, Launch& launch) const;
  void CheckLoopBudget(ffi::PackedArgs scalars) const;
};

}  // namespace relax_vulkan

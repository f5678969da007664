// A compiled kernel and how to call it. targets/vulkan/plan/kernel.py writes it, and documents the fields.
#pragma once

#include <array>
#include <optional>

#include "plan/expression.h"

namespace rvk {

// The optional abilities that a kernel may need. targets/vulkan/device/info.py says what each means.
constexpr const char* kFeatures[] = {
    "shaderFloat16",
    "shaderFloat64",
    "shaderInt8",
    "shaderInt64",
    "storageBuffer8BitAccess",
    "storageBuffer16BitAccess",
    "bufferDeviceAddress",
    "shaderSignedZeroInfNanPreserveFloat16",
    "shaderSignedZeroInfNanPreserveFloat32",
    "shaderSignedZeroInfNanPreserveFloat64",
    "shaderRoundingModeRTEFloat16",
    "shaderRoundingModeRTE",
    "shaderIntegerDotProduct",
    "subgroupArithmetic",
    "subgroupShuffle",
    "cooperativeMatrix",
};

// A product on tensor cores: M, N and K, and the types of A, B and the accumulator.
struct MmaShape {
  bool operator==(const MmaShape& other) const { return sizes == other.sizes && types == other.types; }

  std::array<int64_t, 3> sizes;
  std::array<std::string, 3> types;
};

struct Kernel {
  struct Binding {
    rvk_dtype dtype;
    bool writes;
    std::optional<int64_t> address_offset;
  };
  struct Scalar {
    std::string name;
    rvk_dtype dtype;
    int64_t offset;
  };

  // Checks the record, but of the code only that it is whole.
  static Kernel Read(const nlohmann::json& json, std::string spirv);

  std::string name;
  std::string spirv;
  std::vector<Binding> bindings;
  std::vector<Scalar> scalars;
  // For each launch parameter, the axis of the grid that it gives, if any.
  std::vector<std::optional<int>> grid_axes;
  std::array<int64_t, 3> workgroup_size;
  int64_t shared_bytes;
  std::set<std::string> features;
  int64_t argument_bytes;
  bool arguments_in_buffer;
  bool takes_grid_origin;
  std::optional<int64_t> subgroup_size;
  std::optional<MmaShape> mma_shape;
  // Their names are the positions of `scalars`.
  Expr loop_iterations;
  std::optional<Expr> work;
};

}  // namespace rvk

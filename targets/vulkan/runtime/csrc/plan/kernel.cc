#include "plan/kernel.h"

#include "support/json.h"

namespace rvk {
namespace {

constexpr int64_t kMostArgumentBytes = 1 << 16;
// No device comes near it, and the product of three such sizes still fits 64 bits.
constexpr int64_t kLargestWorkgroupSize = 1 << 20;

bool IsWholeSpirv(std::string_view code) {
  constexpr std::string_view kMagic("\x03\x02\x23\x07", 4), kFunctionEnd("\x38\x00\x01\x00", 4);
  constexpr size_t kHeaderBytes = 20;
  return code.size() % 4 == 0 && code.size() > kHeaderBytes && code.substr(0, 4) == kMagic &&
         code.substr(code.size() - 4) == kFunctionEnd;
}

std::optional<int> GridAxis(const std::string& tag, const std::string& about) {
  for (int axis = 0; axis < 3; ++axis) {
    const char letter = 'x' + axis;
    if (tag == std::string("blockIdx.") + letter) return axis;
    if (tag == std::string("threadIdx.") + letter) return std::nullopt;
  }
  throw Malformed(about + " has an unknown launch parameter");
}

void ReadArguments(const Record& record, const std::string& about, Kernel& kernel) {
  kernel.argument_bytes = record.Integer("argument_bytes");
  kernel.arguments_in_buffer = record.Bool("arguments_in_buffer");
  Need(kernel.argument_bytes >= 0 && kernel.argument_bytes <= kMostArgumentBytes, about,
       " has an impossible argument block");
  auto check_place = [&](int64_t offset, int64_t size) {
    Need(offset >= 0 && offset <= kernel.argument_bytes - size, about, " has an argument outside its block");
  };
  for (const Json& json : record.List("bindings")) {
    const Record binding(json, "a binding");
    binding.Bool("reads");
    const std::optional<int64_t> address = binding.OptionalInteger("address_offset");
    if (address) check_place(*address, sizeof(uint64_t));
    kernel.bindings.push_back({binding.Dtype("dtype"), binding.Bool("writes"), address});
  }
  for (const Json& json : record.List("scalars")) {
    const Record scalar(json, "a scalar");
    const rvk_dtype dtype = scalar.Dtype("dtype");
    Need(DtypeSize(dtype) >= 4 && dtype <= RVK_FLOAT64, about, " has a scalar of an unknown type");
    check_place(scalar.Integer("offset"), DtypeSize(dtype));
    kernel.scalars.push_back({scalar.String("name"), dtype, scalar.Integer("offset")});
  }
  for (const std::string& tag : record.Strings("launch_params")) {
    kernel.grid_axes.push_back(GridAxis(tag, about));
  }
}

void ReadNeeds(const Record& record, const std::string& about, Kernel& kernel) {
  kernel.workgroup_size = record.ThreeIntegers("workgroup_size");
  for (int64_t size : kernel.workgroup_size) {
    Need(size > 0, about, " has an empty workgroup");
    Need(size <= kLargestWorkgroupSize, about, " has an impossible workgroup");
  }
  kernel.shared_bytes = record.Integer("shared_bytes");
  for (const std::string& feature : record.Strings("features")) {
    Need(std::count(std::begin(kFeatures), std::end(kFeatures), feature), "'", feature, "' is no feature");
    kernel.features.insert(feature);
  }
  kernel.subgroup_size = record.OptionalInteger("subgroup_size");
  std::vector<std::string> types{"float16", "float16", "float32"};
  if (record.Has("matrix_types")) types = record.Strings("matrix_types");
  record.Expect(types.size() == 3, "matrix_types");
  if (record.Has("matrix_shape")) {
    kernel.mma_shape = MmaShape{record.ThreeIntegers("matrix_shape"), {types[0], types[1], types[2]}};
  }
}

}  // namespace

Kernel Kernel::Read(const Json& json, std::string spirv) {
  const Record record(json, "a kernel");
  Kernel kernel;
  kernel.name = record.String("name");
  const std::string about = "the kernel " + kernel.name;
  Need(IsWholeSpirv(spirv), about, " is not a whole SPIR-V module");
  kernel.spirv = std::move(spirv);
  ReadArguments(record, about, kernel);
  ReadNeeds(record, about, kernel);
  kernel.takes_grid_origin = record.Bool("takes_grid_origin");

  std::map<std::string, size_t> scalars;
  for (size_t i = 0; i < kernel.scalars.size(); ++i) scalars[kernel.scalars[i].name] = i;
  auto slot_of = [&](const std::string& name) {
    Need(scalars.count(name), about, " counts its loops by a scalar that it lacks");
    return scalars[name];
  };
  kernel.loop_iterations = Expr::Read(record.Any("loop_iterations"), slot_of);
  if (record.Has("work")) kernel.work = Expr::Read(record.Any("work"), slot_of);
  return kernel;
}

}  // namespace rvk

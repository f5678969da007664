#include "device/device_info.h"

#ifndef _WIN32
#include <unistd.h>
#endif

#include <algorithm>

#include "device/quirks.h"
#include "device/vulkan_api.h"

namespace rvk {
namespace {

// Operations that a submit may hold for each core. A slow core does these in about 30 ms, and drivers reset
// a GPU after about two seconds.
constexpr double kWorkPerCore = 1e9, kMostSubmitWork = 1e11;

bool HasBits(int64_t flags, int64_t bits) { return (flags & bits) == bits; }

template <typename Items, typename Item>
bool Contains(const Items& items, const Item& item) {
  return std::find(std::begin(items), std::end(items), item) != std::end(items);
}

std::optional<int64_t> IfNotZero(int64_t value) { return value ? std::optional(value) : std::nullopt; }

int64_t MemoryBytes(const Report& report) {
#ifndef _WIN32
  // Software drivers state a nominal heap, and use the host's memory.
  if (report["deviceType"] == VK_PHYSICAL_DEVICE_TYPE_CPU) {
    return int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGE_SIZE);
  }
#endif
  const bool is_discrete = report["deviceType"] == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  int64_t total = 0;
  for (auto [flags, size] : report.memory_heaps) {
    if (!is_discrete || flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) total += size;
  }
  return total;
}

std::set<std::string> Features(const Report& report) {
  std::set<std::string> features;
  auto set = [&](const char* feature, bool is_offered) {
    is_offered ? void(features.insert(feature)) : void(features.erase(feature));
  };
  for (const char* feature : kFeatures) set(feature, report[feature]);
  auto has_subgroup_operations = [&](int64_t kind) {
    return HasBits(report["supportedOperations"], VK_SUBGROUP_FEATURE_BASIC_BIT | kind) &&
           HasBits(report["supportedStages"], VK_SHADER_STAGE_COMPUTE_BIT);
  };
  const bool shuffles =
      has_subgroup_operations(VK_SUBGROUP_FEATURE_SHUFFLE_BIT) && report["computeFullSubgroups"];
  set("subgroupArithmetic", has_subgroup_operations(VK_SUBGROUP_FEATURE_ARITHMETIC_BIT));
  set("subgroupShuffle", shuffles);
  set("cooperativeMatrix", report["cooperativeMatrix"] && report["vulkanMemoryModel"] && shuffles);
  const bool rounds_halves = report["shaderRoundingModeRTEFloat16"];
  set("shaderRoundingModeRTE",
      rounds_halves && report["shaderRoundingModeRTEFloat32"] && report["shaderRoundingModeRTEFloat64"]);
  set("shaderRoundingModeRTEFloat16",
      rounds_halves && report["roundingModeIndependence"] == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL);
  return features;
}

const char* DeviceClass(const Report& report) {
  // AMD, NVIDIA and Intel, whose integrated GPUs are small desktop GPUs.
  constexpr int64_t kDesktopVendors[] = {0x1002, 0x10DE, 0x8086};
  if (report["deviceType"] == VK_PHYSICAL_DEVICE_TYPE_CPU) return "cpu";
  const bool is_discrete = report["deviceType"] == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  return is_discrete || Contains(kDesktopVendors, report["vendorID"]) ? "desktop" : "mobile";
}

std::vector<int64_t> OtherSubgroupSizes(const Report& report) {
  std::vector<int64_t> sizes;
  if (!report["subgroupSizeControl"] ||
      !(report["requiredSubgroupSizeStages"] & VK_SHADER_STAGE_COMPUTE_BIT)) {
    return sizes;
  }
  for (int64_t size = report["minSubgroupSize"]; size && size <= report["maxSubgroupSize"]; size *= 2) {
    if (size != report["subgroupSize"]) sizes.push_back(size);
  }
  return sizes;
}

// Those whose types kernels can use.
std::vector<MmaShape> MmaShapes(const Report& report) {
  const std::map<int64_t, const char*> names{{VK_COMPONENT_TYPE_FLOAT16_KHR, "float16"},
                                             {VK_COMPONENT_TYPE_FLOAT32_KHR, "float32"},
                                             {VK_COMPONENT_TYPE_SINT8_KHR, "int8"},
                                             {VK_COMPONENT_TYPE_SINT32_KHR, "int32"},
                                             {VK_COMPONENT_TYPE_UINT8_KHR, "uint8"}};
  std::vector<MmaShape> shapes;
  for (auto [m, n, k, a, b, accumulator] : report.mma_shapes) {
    if (!names.count(a) || !names.count(b) || !names.count(accumulator)) continue;
    const MmaShape shape{{m, n, k}, {names.at(a), names.at(b), names.at(accumulator)}};
    if (!Contains(shapes, shape)) shapes.push_back(shape);
  }
  return shapes;
}

std::string SizesText(const MmaShape& shape) { return "(" + Join(shape.sizes) + ")"; }

// What the kernel needs, and what the device has instead.
std::optional<std::string> Shortfall(const Kernel& kernel, const DeviceInfo& device) {
  std::vector<std::string> missing;
  for (const std::string& feature : kernel.features) {
    if (!device.Has(feature)) missing.push_back(feature);
  }
  if (!missing.empty()) return Text(Join(missing), ", which ", device.name, " lacks");
  const int64_t subgroup = kernel.subgroup_size.value_or(device.subgroup_size);
  if (subgroup != device.subgroup_size && !Contains(device.other_subgroup_sizes, subgroup)) {
    return Text("subgroups of ", subgroup, ", but those of ", device.name, " have ", device.subgroup_size);
  }
  if (kernel.mma_shape && !Contains(device.mma_shapes, *kernel.mma_shape)) {
    std::vector<MmaShape> offered;
    for (const MmaShape& shape : device.mma_shapes) {
      if (shape.types == kernel.mma_shape->types) offered.push_back(shape);
    }
    return Text("cooperative matrices of ", SizesText(*kernel.mma_shape), " for ", kernel.mma_shape->types[0],
                ", but ", device.name, " has [", Join(offered, ", ", SizesText), "]");
  }
  const auto [x, y, z] = kernel.workgroup_size;
  const Number iterations = kernel.loop_iterations.constant;
  const std::tuple<int64_t, int64_t, const char*> needs[] = {
      {x * y * z, device.max_invocations, "invocations per workgroup"},
      {kernel.shared_bytes, device.max_shared_bytes, "bytes of shared memory"},
      {kernel.arguments_in_buffer ? 0 : kernel.argument_bytes, device.max_push_constant_bytes,
       "bytes of push constants"},
      {kernel.bindings.size() + kernel.arguments_in_buffer, device.max_storage_buffers, "storage buffers"},
      {x, device.max_workgroup_size[0], "invocations along x"},
      {y, device.max_workgroup_size[1], "invocations along y"},
      {z, device.max_workgroup_size[2], "invocations along z"},
      {iterations.kind == Number::kInteger ? iterations.bits : 0, device.loop_budget.value_or(INT64_MAX),
       "loop iterations per invocation"},
  };
  for (auto [needed, limit, what] : needs) {
    if (needed > limit) return Text(needed, " ", what, ", but ", device.name, " allows ", limit);
  }
  return std::nullopt;
}

}  // namespace

int64_t Report::operator[](const std::string& name) const {
  const auto found = numbers.find(name);
  return found == numbers.end() ? 0 : found->second;
}

DeviceInfo Describe(const Report& report) {
  DeviceInfo device;
  device.name = report.device_name;
  const bool has_both = !report.driver_name.empty() && !report.driver_info.empty();
  device.driver = report.driver_name + (has_both ? " " : "") + report.driver_info;
  device.driver.erase(device.driver.find_last_not_of(" \t\n") + 1);
  device.device_class = DeviceClass(report);
  device.features = Features(report);
  device.subgroup_size = report["subgroupSize"];
  device.other_subgroup_sizes = OtherSubgroupSizes(report);
  device.cores = IfNotZero(
      std::max({report["shaderSMCount"], report["activeComputeUnitCount"], report["shaderCoreCount"]}));
  device.max_invocations = report["maxComputeWorkGroupInvocations"];
  device.max_workgroup_size = report.max_workgroup_size;
  device.max_shared_bytes = report["maxComputeSharedMemorySize"];
  device.max_push_constant_bytes = report["maxPushConstantsSize"];
  device.max_storage_buffers = report["maxPerStageDescriptorStorageBuffers"];
  device.max_storage_buffer_bytes = report["maxStorageBufferRange"];
  if (device.Has("cooperativeMatrix")) device.mma_shapes = MmaShapes(report);
  // RADV's stand-in for a chip has no memory.
  device.memory_bytes = IfNotZero(MemoryBytes(report));
  CorrectQuirks(report, device);
  return device;
}

bool SharesHostMemory(const Report& report) {
  return report["deviceType"] == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU ||
         report["deviceType"] == VK_PHYSICAL_DEVICE_TYPE_CPU;
}

double SubmitBudget(const DeviceInfo& device, const Report& report) {
  // A device that does not report its cores counts as a small one of its kind.
  const int64_t desktop = SharesHostMemory(report) ? 2 : 8;
  const int64_t assumed = device.device_class == "desktop" ? desktop : device.device_class == "cpu" ? 8 : 1;
  return std::min(kWorkPerCore * device.cores.value_or(assumed), kMostSubmitWork);
}

std::optional<std::string> Misfit(const Kernel& kernel, const DeviceInfo& device) {
  const std::optional<std::string> shortfall = Shortfall(kernel, device);
  if (!shortfall) return std::nullopt;
  return Text("The kernel ", kernel.name, " needs ", *shortfall,
              ". Compile the model for this device, or choose another.");
}

void CheckFits(const Kernel& kernel, const DeviceInfo& device) {
  if (auto reason = Misfit(kernel, device)) Fail(RVK_ERROR_UNSUPPORTED, *reason);
}

void RequireRoom(const DeviceInfo& device, uint64_t size) {
  if (!device.memory_bytes || size <= uint64_t(*device.memory_bytes)) return;
  Fail(RVK_ERROR_UNSUPPORTED, "The model needs at least ", size >> 20, " MiB, but ", device.name, " has ",
       *device.memory_bytes >> 20, " MiB. Use smaller shapes, a narrower precision or another device.");
}

}  // namespace rvk

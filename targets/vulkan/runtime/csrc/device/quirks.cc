#include "device/quirks.h"

#include <cstdio>

#include "device/vulkan_api.h"

namespace rvk {
namespace {

// Its faults were seen on Mesa 22.3 and not on 26.2. The versions between are assumed to have them.
bool IsOldLavapipe(const Report& report) {
  int release = 0;
  return report.driver_name == "llvmpipe" &&
         std::sscanf(report.driver_info.c_str(), "Mesa %d.", &release) == 1 && release < 26;
}

bool IsQualcomms(const Report& report) { return report["driverID"] == VK_DRIVER_ID_QUALCOMM_PROPRIETARY; }

// RDNA3 is the first with a mixed-sign byte dot product.
bool IsAmdsOwnBeforeRdna3(const Report& report) {
  const int64_t driver = report["driverID"];
  return (driver == VK_DRIVER_ID_AMD_PROPRIETARY || driver == VK_DRIVER_ID_AMD_OPEN_SOURCE) &&
         !report["integerDotProduct4x8BitPackedMixedSignednessAccelerated"];
}

// Xe2 is the first to have no subgroups of 8.
bool IsIntelBeforeXe2(const Report& report) {
  const int64_t driver = report["driverID"];
  return (driver == VK_DRIVER_ID_INTEL_PROPRIETARY_WINDOWS ||
          driver == VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA) &&
         report["minSubgroupSize"] < 16;
}

void DropTensorCores(DeviceInfo& device) {
  device.features.erase("cooperativeMatrix");
  device.mma_shapes.clear();
}

// Which devices have the fault, and the correction.
constexpr struct {
  bool (*applies)(const Report&);
  void (*correct)(DeviceInfo&);
} kQuirks[] = {
    // Old lavapipe counts loop iterations, and silently leaves loops at this limit.
    {IsOldLavapipe, [](DeviceInfo& device) { device.loop_budget = 65535; }},
    // `int64(thread index) < constant` takes the wrong branch. Emulated int64 is exact.
    {IsOldLavapipe, [](DeviceInfo& device) { device.features.erase("shaderInt64"); }},
    // The CPU configs count on loads by address, which need int64 and are slow there even with it.
    {IsOldLavapipe, [](DeviceInfo& device) { device.device_class = "mobile"; }},
    // The next three are other projects' findings, which we have not tried.
    // Kernels with cooperative matrices break on Adreno (ncnn).
    {IsQualcomms, DropTensorCores},
    // These drivers report cooperative matrices on chips that have no tensor cores (ggml).
    {IsAmdsOwnBeforeRdna3, DropTensorCores},
    // Cooperative matrices are slower than plain multiply-adds on these chips (ggml).
    {IsIntelBeforeXe2, DropTensorCores},
};

}  // namespace

void CorrectQuirks(const Report& report, DeviceInfo& device) {
  for (auto [applies, correct] : kQuirks) {
    if (applies(report)) correct(device);
  }
}

}  // namespace rvk

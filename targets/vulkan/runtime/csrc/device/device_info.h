// What a device can do, from what its driver reports.
#pragma once

#include <map>

#include "plan/kernel.h"

namespace rvk {

// What a driver says of a device.
struct Report {
  // A property or a feature under its Vulkan name, or 0 if it was not reported.
  int64_t operator[](const std::string& name) const;

  std::string device_name, driver_name, driver_info;
  std::map<std::string, int64_t> numbers;
  std::array<int64_t, 3> max_workgroup_size{};
  // The property flags and the heap of each type, and the flags and the size of each heap.
  std::vector<std::pair<uint32_t, uint32_t>> memory_types;
  std::vector<std::pair<uint32_t, uint64_t>> memory_heaps;
  // M, N, K and the component types of A, B and the accumulator, for each product that a subgroup does.
  std::vector<std::array<int64_t, 6>> mma_shapes;
};

// Mirrors DeviceInfo in targets/vulkan/device/info.py, which documents the fields.
struct DeviceInfo {
  bool Has(const std::string& feature) const { return features.count(feature); }

  std::string name, driver, device_class;
  std::set<std::string> features;
  int64_t subgroup_size;
  std::vector<int64_t> other_subgroup_sizes;
  std::optional<int64_t> cores;
  int64_t max_invocations;
  std::array<int64_t, 3> max_workgroup_size;
  int64_t max_shared_bytes, max_push_constant_bytes, max_storage_buffers, max_storage_buffer_bytes;
  std::optional<int64_t> loop_budget;
  std::vector<MmaShape> mma_shapes;
  std::optional<int64_t> memory_bytes;
};

// The record, corrected for the driver's quirks.
DeviceInfo Describe(const Report& report);
bool SharesHostMemory(const Report& report);
// The operations allowed in one submit.
double SubmitBudget(const DeviceInfo& device, const Report& report);

// Why the device cannot run the kernel, or nothing if it can.
std::optional<std::string> Misfit(const Kernel& kernel, const DeviceInfo& device);
void CheckFits(const Kernel& kernel, const DeviceInfo& device);
// Refuses a size beyond the device's memory. Drivers that overcommit would grant it, and the system would
// then end the process.
void RequireRoom(const DeviceInfo& device, uint64_t size);

}  // namespace rvk

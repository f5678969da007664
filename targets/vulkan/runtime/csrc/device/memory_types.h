// Which of a device's memory types are used, best first. The allocator moves on when one is full.
#pragma once

#include "device/device_info.h"

namespace rvk {

// Unified memory must be mapped. Otherwise the host's memory is the last resort.
std::vector<uint32_t> TensorMemoryTypes(const Report& report, bool unified);
// Cached types lead, since outputs are read from them.
std::vector<uint32_t> StagingMemoryTypes(const Report& report);

}  // namespace rvk

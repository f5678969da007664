// Asks the driver to preserve infinities and NaN in a kernel, wherever the device offers that.
// It is added when a pipeline is built, so that a model compiled for a profile gets it too.
#pragma once

#include "device/device_info.h"

namespace rvk {

std::vector<uint32_t> PreservingSpecialValues(const std::string& spirv, const DeviceInfo& device);

}  // namespace rvk

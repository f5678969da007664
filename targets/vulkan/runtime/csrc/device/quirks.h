// What drivers get wrong, and how a device's record is corrected for it.
#pragma once

#include "device/device_info.h"

namespace rvk {

void CorrectQuirks(const Report& report, DeviceInfo& device);

}  // namespace rvk

"""What made-up drivers say of their devices."""

from targets.vulkan.device.info import DeviceInfo, Feature
from targets.vulkan.runtime import native

GIB = 1 << 30
LOCAL, VISIBLE, COHERENT, CACHED = 1, 2, 4, 8
MAPPED = VISIBLE | COHERENT

REPORT = {
    "deviceName": "a GPU",
    "driverName": "a driver",
    "driverInfo": "1.0",
    "driverID": 4,
    "deviceType": 2,
    "vendorID": 1,
    "subgroupSize": 32,
    "minSubgroupSize": 32,
    "maxSubgroupSize": 64,
    "subgroupSizeControl": 1,
    "requiredSubgroupSizeStages": 0x20,
    "shaderSMCount": 0,
    "activeComputeUnitCount": 0,
    "shaderCoreCount": 0,
    "maxComputeWorkGroupInvocations": 1024,
    "maxComputeWorkGroupSize": [1024, 512, 64],
    "maxComputeSharedMemorySize": 49152,
    "maxPushConstantsSize": 256,
    "maxPerStageDescriptorStorageBuffers": 2**32 - 1,
    "maxStorageBufferRange": 2**32 - 1,
    "memoryHeaps": [[LOCAL, 8 * GIB], [0, 16 * GIB]],
    "memoryTypes": [[LOCAL, 0], [MAPPED, 1]],
    "roundingModeIndependence": 1,
    "shaderRoundingModeRTEFloat32": 1,
    "shaderRoundingModeRTEFloat64": 1,
    "supportedOperations": 0b11111,
    "supportedStages": 0x20,
    "vulkanMemoryModel": 1,
    "computeFullSubgroups": 1,
    "integerDotProduct4x8BitPackedMixedSignednessAccelerated": 0,
    # The last multiplies bfloat16.
    "mmaShapes": [
        [16, 16, 16, 0, 0, 1],
        [16, 8, 16, 0, 0, 1],
        [16, 16, 32, 3, 3, 5],
        [16, 16, 16, 1000141000, 1000141000, 1],
    ],
} | {
    feature.value: 1
    for feature in Feature
    if feature.value not in ("shaderRoundingModeRTE", "subgroupShuffle")
}


def policies(report):
    return native.query("policies", report=report)


def describe(report):
    return DeviceInfo.from_json(policies(report)["info"])

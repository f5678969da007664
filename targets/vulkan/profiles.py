"""Two tables: devices to compile for without having one, and what drivers get wrong."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from targets.vulkan.device import DeviceClass, DeviceInfo, Feature

PROFILES = {
    # The required limits of the Vulkan 1.1 specification.
    "minimum": DeviceInfo(),
    # A cautious floor for phones, chosen by us: no optional feature, limits a little over the minimum.
    "mobile": DeviceInfo(
        name="mobile GPU", max_invocations=256, max_workgroup_size=(256, 256, 64), max_storage_buffers=16
    ),
    # A cautious floor for NVIDIA, AMD and Intel GPUs, chosen by us.
    "desktop": DeviceInfo(
        name="desktop GPU",
        device_class=DeviceClass.DESKTOP,
        features=frozenset({Feature.INT64, Feature.STORAGE8, Feature.STORAGE16}),
        subgroup_size=32,
        max_invocations=1024,
        max_workgroup_size=(1024, 1024, 64),
        max_shared_bytes=32768,
        max_storage_buffers=31,
    ),
}

# Both faults were seen on Mesa 22.3 and not on 26.2. The versions between are assumed to have them.
_OLD_LAVAPIPE = r"llvmpipe Mesa (1\d|2[0-5])\."

# A pattern for DeviceInfo.driver, and the correction.
QUIRKS: list[tuple[str, Callable[[DeviceInfo], DeviceInfo]]] = [
    # It counts loop iterations, and silently leaves at this limit.
    (_OLD_LAVAPIPE, lambda device: replace(device, loop_budget=65535)),
    # `int64(thread index) < constant` takes the wrong branch. Emulated int64 is exact.
    (_OLD_LAVAPIPE, lambda device: replace(device, features=device.features - {Feature.INT64})),
]


def with_quirks(device: DeviceInfo) -> DeviceInfo:
    for pattern, correct in QUIRKS:
        if re.match(pattern, device.driver):
            device = correct(device)
    return device

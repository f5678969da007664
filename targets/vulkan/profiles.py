"""Two tables: devices to compile for without having one, and what drivers get wrong."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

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

# A pattern for DeviceInfo.driver, and the fields to correct.
QUIRKS: list[tuple[str, dict[str, Any]]] = [
    # Mesa's LLVM back end counts loop iterations and leaves at this limit. Seen on 22.3, gone by 26.2;
    # the versions between are assumed to have it.
    (r"llvmpipe Mesa (1\d|2[0-5])\.", {"loop_budget": 65535}),
]


def with_quirks(device: DeviceInfo) -> DeviceInfo:
    for pattern, corrections in QUIRKS:
        if re.match(pattern, device.driver):
            device = replace(device, **corrections)
    return device

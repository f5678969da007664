"""A device's record as a TVM target, and back."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from tvm.target import Target

from targets.vulkan.device.info import DeviceClass, DeviceInfo, Feature, MmaShape

_OPTIONAL_LIMITS = ("cores", "loop_budget", "memory_bytes")
_SHAPE_LISTS = ("mma_shapes", "optional_mma_shapes")
# The fields of TVM's target kind that hold our fields and features.
_ATTRS = {
    "name": "device_name",
    "driver": "driver_name",
    "max_shared_bytes": "max_shared_memory_per_block",
    "max_push_constant_bytes": "max_push_constants_size",
    "max_storage_buffers": "max_per_stage_descriptor_storage_buffer",
    "max_storage_buffer_bytes": "max_storage_buffer_range",
}
_FLAGS = {
    Feature.FLOAT16: "supports_float16",
    Feature.FLOAT64: "supports_float64",
    Feature.INT64: "supports_int64",
    Feature.INTEGER_DOT: "supports_integer_dot_product",
    Feature.STORAGE8: "supports_8bit_buffer",
    Feature.STORAGE16: "supports_16bit_buffer",
}

# TVM's own pipeline knows no limits on bindings. Where a target states none, compiling is lenient,
# and the runtime checks each kernel against the real device.
_UNSTATED = DeviceInfo(name="any Vulkan device", max_storage_buffers=1024, max_storage_buffer_bytes=1 << 31)


def from_target(target: Target) -> DeviceInfo:
    """What `target` says of the device. A plain "vulkan" target has no optional feature."""
    attrs = target.attrs
    extras = dict(str(entry).partition("=")[::2] for entry in attrs.get("mattr", ()))
    threads = int(extras.get("max_invocations", attrs["max_num_threads"]))
    x, y, z = (int(attrs.get(f"max_block_size_{axis}", threads)) for axis in "xyz")
    device = replace(
        _UNSTATED,
        device_class=DeviceClass(extras.get("device_class", _UNSTATED.device_class)),
        features=frozenset(f for f in Feature if f.value in extras or attrs.get(_FLAGS.get(f, ""))),
        subgroup_size=int(extras.get("subgroup_size", 1)),
        max_invocations=threads,
        max_workgroup_size=(x, y, z),
        other_subgroup_sizes=tuple(json.loads(extras.get("other_subgroup_sizes", "[]"))),
    )
    stated: dict[str, Any] = {
        field: type(getattr(device, field))(attrs[key]) for field, key in _ATTRS.items() if key in attrs
    }
    stated |= {field: int(extras[field]) for field in _OPTIONAL_LIMITS if field in extras}
    for field in _SHAPE_LISTS:
        stated[field] = tuple(MmaShape(*shape) for shape in json.loads(extras.get(field, "[]")))
    return replace(device, **stated)


def to_target(device: DeviceInfo) -> Target:
    """A TVM target that holds the whole record; `mattr` takes what the target kind has no field for."""
    extras = [f.value for f in Feature if f in device.features and f not in _FLAGS]
    extras += [
        f"device_class={device.device_class.value}",
        f"subgroup_size={device.subgroup_size}",
        f"max_invocations={device.max_invocations}",
        *(f"{name}={json.dumps(getattr(device, name))}" for name in ("other_subgroup_sizes", *_SHAPE_LISTS)),
    ]
    extras += [f"{field}={limit}" for field in _OPTIONAL_LIMITS if (limit := getattr(device, field))]
    # TVM's own schedules take these two as the size to launch, not as a limit.
    threads = min(256, device.max_invocations, device.max_workgroup_size[0])
    return Target(
        {
            "kind": "vulkan",
            "mattr": extras,
            "max_num_threads": threads,
            "max_threads_per_block": threads,
            # Above 1, TVM assumes an order of threads that Vulkan does not promise.
            "thread_warp_size": 1,
            **{f"max_block_size_{a}": n for a, n in zip("xyz", device.max_workgroup_size, strict=True)},
            **{key: getattr(device, field) for field, key in _ATTRS.items()},
            **{key: feature in device.features for feature, key in _FLAGS.items()},
        }
    )

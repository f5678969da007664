"""The device: memory, pipelines and recordings. It needs tvm-ffi and NumPy, and not TVM."""

from targets.vulkan.runtime.discovery import (
    find_device,
    list_devices,
    refuse_if_forked,
    take_validation_messages,
)
from targets.vulkan.runtime.objects import ALIGNMENT, Buffer, Device, Pipeline, Recording, open_device

__all__ = [
    "ALIGNMENT",
    "Buffer",
    "Device",
    "Pipeline",
    "Recording",
    "find_device",
    "list_devices",
    "open_device",
    "refuse_if_forked",
    "take_validation_messages",
]

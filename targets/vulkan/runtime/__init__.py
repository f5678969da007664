"""librvk, which runs models, and its Python binding. It needs no TVM."""

from targets.vulkan.runtime.commands import Buffer, Pipeline, Recording
from targets.vulkan.runtime.devices import (
    Device,
    check_fits,
    find_device,
    list_devices,
    open_device,
    take_validation_messages,
)

__all__ = [
    "Buffer",
    "Device",
    "Pipeline",
    "Recording",
    "check_fits",
    "find_device",
    "list_devices",
    "open_device",
    "take_validation_messages",
]

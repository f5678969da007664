"""Compile and run neural networks on Vulkan devices."""

from targets.vulkan.api import devices, pipeline, target
from targets.vulkan.errors import DeviceError, Error, InputError, ModelError, UnsupportedError

__all__ = [
    "DeviceError",
    "Error",
    "InputError",
    "ModelError",
    "UnsupportedError",
    "devices",
    "pipeline",
    "target",
]

"""Compile and run neural networks on Vulkan devices."""

from targets.vulkan.api import compile, devices, load, pipeline, target
from targets.vulkan.errors import DeviceError, Error, InputError, ModelError, UnsupportedError
from targets.vulkan.model import Model

__all__ = [
    "DeviceError",
    "Error",
    "InputError",
    "Model",
    "ModelError",
    "UnsupportedError",
    "compile",
    "devices",
    "load",
    "pipeline",
    "target",
]

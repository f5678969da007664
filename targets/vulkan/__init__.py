"""Compile and run neural networks on Vulkan devices."""

from targets.vulkan.api import compile, devices, load, pipeline, target
from targets.vulkan.errors import DeviceError, Error, InputError, ModelError, UnsupportedError
from targets.vulkan.model import Model
from targets.vulkan.tensor import Tensor

__all__ = [
    "DeviceError",
    "Error",
    "InputError",
    "Model",
    "ModelError",
    "Tensor",
    "UnsupportedError",
    "compile",
    "devices",
    "load",
    "pipeline",
    "target",
]

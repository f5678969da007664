"""Compile and run neural networks on Vulkan devices."""

from targets.vulkan.api.functions import compile, devices, load, pipeline, target
from targets.vulkan.api.language.model import LanguageModel
from targets.vulkan.api.model import Model
from targets.vulkan.errors import DeviceError, Error, InputError, ModelError, UnsupportedError
from targets.vulkan.runtime.tensor import Tensor

__all__ = [
    "DeviceError",
    "Error",
    "InputError",
    "LanguageModel",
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

"""Finds the provider's library, and registers it with ONNX Runtime."""

from __future__ import annotations

import re
import threading
from types import ModuleType
from typing import Any

from targets.vulkan.errors import DeviceError, UnsupportedError
from targets.vulkan.runtime import native

NAME = "VulkanExecutionProvider"
# 1.23.0 loads the library, but cannot pass values between a plug-in and the CPU.
_OLDEST_RELEASE = (1, 23, 1)
_lock = threading.Lock()


def get_ep_name() -> str:
    """The provider's name, as ONNX Runtime lists it."""
    return NAME


def get_library_path() -> str:
    """The library that `register_execution_provider_library` takes, in any language."""
    try:
        return str(native.library_path(native.ONNXRUNTIME_PROVIDER))
    except DeviceError as error:
        raise UnsupportedError(
            "This install has no provider for ONNX Runtime, since it was built without ONNX Runtime's "
            "headers. Install a wheel from `make dist`. Or get the headers, by running "
            "scripts/onnxruntime-headers in the checkout or by setting ONNXRUNTIME_ROOT to a release from "
            "1.23 on, and run `pip install .` again."
        ) from error


def import_onnxruntime() -> ModuleType:
    try:
        import onnxruntime  # noqa: PLC0415
    except ImportError as error:
        raise UnsupportedError("The provider needs ONNX Runtime. Run `pip install onnxruntime`.") from error
    if tuple(map(int, re.findall(r"\d+", onnxruntime.__version__))) < _OLDEST_RELEASE:
        raise UnsupportedError(
            f"The provider needs ONNX Runtime 1.23.1 or later, and this is {onnxruntime.__version__}. "
            "Run `pip install --upgrade onnxruntime`."
        )
    return onnxruntime


def ep_device() -> Any:
    """The provider's `OrtEpDevice`, or None if its library is not registered."""
    return next((device for device in import_onnxruntime().get_ep_devices() if device.ep_name == NAME), None)


def register() -> None:
    """Register the library, unless the application has done that under any name."""
    with _lock:
        if ep_device() is None:
            import_onnxruntime().register_execution_provider_library(NAME, get_library_path())

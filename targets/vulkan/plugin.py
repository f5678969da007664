"""Gives TVM its Vulkan back end. `import tvm` calls `register` through an entry point.

Nothing here may import TVM at module level, or touch Vulkan before a device is asked for.
"""

from __future__ import annotations

import ctypes
import json
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import tvm_ffi

from targets.vulkan import runtime
from targets.vulkan.api import door
from targets.vulkan.errors import DeviceError, ModelError
from targets.vulkan.plan.kernel import Kernel
from targets.vulkan.runtime import abi, native
from targets.vulkan.support import versions

if TYPE_CHECKING:
    from tvm import IRModule
    from tvm.target import Target

# Version 2 only added fields to kernels.
MODULE_VERSION = 2


def register(replace: bool = False) -> None:
    """Register the back end.

    A TVM build that has its own Vulkan back end keeps it, unless `replace` is set.
    """
    if not replace and tvm_ffi.get_global_func("device_api.vulkan", allow_missing=True) is not None:
        return
    versions.require_tvm()
    _load_bridge()
    functions: dict[str, Callable[..., Any]] = {
        "target.build.vulkan": _build_module,
        "device_api.vulkan": _bridge_function("device_api"),
        "device_api.vulkan.get_target_property": lambda device, name: (
            _target_property(device.index, name) or False
        ),
        "ffi.Module.load_from_bytes.vulkan": _bridge_function("new_module"),
        # What tvm_bridge.cc calls.
        "relax_vulkan.plugin.open_device": _open_device,
        "relax_vulkan.plugin.attribute": _attribute,
        "relax_vulkan.plugin.target_property": _target_property,
        "relax_vulkan.plugin.read_module": _read_module,
        "relax_vulkan.plugin.disassemble_module": _disassemble_module,
    }
    for name, function in functions.items():
        tvm_ffi.register_global_func(name, function, override=True)


@cache
def _load_bridge() -> None:
    # The bridge has no search path, and finds librvk and TVM's libraries because they are loaded.
    native.functions()
    ctypes.CDLL(str(native.library_path(native.TVM_BRIDGE)))
    for status, error in abi.ERRORS.items():
        tvm_ffi.register_error(f"relax_vulkan.status{status}", error)


def _bridge_function(name: str) -> Callable[..., Any]:
    return tvm_ffi.get_global_func(f"relax_vulkan.{name}")


def _open_device(index: int) -> int:
    """The address of a handle that the bridge then owns."""
    return native.Handle("device_free", "internal_device_share", runtime.open_device(index).handle).release()


def _build_module(mod: IRModule, target: Target) -> tvm_ffi.Module:
    device = door.target.from_target(target)
    kernels = [
        door.codegen.emit_kernel(str(f.attrs["global_symbol"]), f, device) for f in mod.functions.values()
    ]
    payload = {"version": MODULE_VERSION, "kernels": [kernel.to_json() for kernel in kernels]}
    return _bridge_function("new_module")(json.dumps(payload).encode())


def _read_module(payload: bytes) -> dict[str, Callable[[int], Any]]:
    """For each kernel, a function that builds it on the device of a given index."""
    return {kernel.name: partial(_build_pipeline, kernel) for kernel in _kernels_of(payload)}


def _disassemble_module(payload: bytes) -> str:
    disassemble = door.disassembly.disassemble
    return "\n".join(f"; {kernel.name}\n{disassemble(kernel.spirv)}" for kernel in _kernels_of(payload))


def _kernels_of(payload: bytes) -> list[Kernel]:
    try:
        data = json.loads(payload)
    except ValueError:
        data = {}
    if data.get("version") not in range(1, MODULE_VERSION + 1):
        raise ModelError(
            "This library's Vulkan kernels come from another compiler version. Compile it again."
        )
    return list(map(Kernel.from_json, data["kernels"]))


def _build_pipeline(kernel: Kernel, index: int) -> int:
    return runtime.open_device(index).build(kernel).handle.release()


def _target_property(index: int, name: str) -> Any:
    """The value of one attribute of the device's own target, or None where that has none."""
    return door.target.to_target(runtime.find_device(index)).attrs.get(name)


def _attribute(index: int, kind: int) -> Any:
    """Answers `DeviceAPI::GetAttr`; the keys are values of its `DeviceAttrKind`."""
    try:
        info = runtime.find_device(index)
    except DeviceError:
        if kind == 0:
            return False
        raise
    answers = {
        0: True,
        1: info.max_invocations,
        2: 1,  # The warp size; see `to_target`.
        3: info.max_shared_bytes,
        5: info.name,
        8: json.dumps(info.max_workgroup_size),
        12: info.driver,
    }
    return answers.get(kind)

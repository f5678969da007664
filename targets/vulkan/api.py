"""The public functions. Those that need TVM import it late, so that a saved model runs without it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from targets.vulkan import plugin, runtime
from targets.vulkan.device import DeviceInfo
from targets.vulkan.errors import InputError
from targets.vulkan.profiles import PROFILES

if TYPE_CHECKING:
    from tvm.target import Target
    from tvm.transform import Pass


def devices() -> list[DeviceInfo]:
    """The machine's Vulkan devices, best first. Entry `i` is `tvm.vulkan(i)`."""
    return [device.info for device in runtime.list_devices()]


def target(device: int | str = 0) -> Target:
    """The TVM target for the local device of this index, or for the profile of this name."""
    if not isinstance(device, str):
        info = runtime.find_device(device).info
    elif device in PROFILES:
        info = PROFILES[device]
    else:
        raise InputError(f"There is no profile {device!r}. Choose one of: {', '.join(PROFILES)}.")
    result = info.to_target()
    plugin.register(replace=True)
    return result


def pipeline(target: Target, lift_params: bool = False) -> Pass:
    """The tuned Relax pipeline, for `tvm.compile(mod, target, relax_pipeline=...)`.

    With `lift_params`, weight packing moves to a function of its own, as in `LiftTransformParams`.
    """
    from targets.vulkan import lowering

    return lowering.pipeline(target, lift_params)

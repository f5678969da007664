"""The public functions. Those that need TVM import it late, so that a saved model runs without it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from targets.vulkan import plugin, runtime
from targets.vulkan.compile_cache import compile_cached
from targets.vulkan.device import DeviceInfo
from targets.vulkan.errors import InputError, UnsupportedError
from targets.vulkan.model import Model, open_model
from targets.vulkan.plan.file import read_model
from targets.vulkan.profiles import PROFILES

if TYPE_CHECKING:
    from tvm.target import Target
    from tvm.transform import Pass


def devices() -> list[DeviceInfo]:
    """The machine's Vulkan devices, best first. Entry `i` is `tvm.vulkan(i)`."""
    return [device.info for device in runtime.list_devices()]


def target(device: int | str = 0) -> Target:
    """The TVM target for the local device of this index, or for the profile of this name."""
    result = device_info(device).to_target()
    plugin.register(replace=True)
    return result


def pipeline(target: Target, lift_params: bool = False) -> Pass:
    """The tuned Relax pipeline, for `tvm.compile(mod, target, relax_pipeline=...)`.

    With `lift_params`, weight packing moves to a function of its own, as in `LiftTransformParams`.
    """
    from targets.vulkan import lowering

    return lowering.pipeline(target, lift_params)


def compile(
    model: Any,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    precision: str = "fp32",
    *,
    weights: Sequence[Any] | None = None,
    device: int | str = 0,
) -> Model:
    """Compile an ONNX path or `ModelProto`, or an `IRModule`.

    `shapes` fixes the shapes of ONNX inputs by name. `weights` are the arrays for the last parameters of
    an `IRModule`'s `main`. `device` is the index of a local device, or the name of a profile; a model
    compiled for a profile needs no device until it is called, and then takes device 0.
    """
    check_precision(precision)
    info = device_info(device)
    plan, prepared = compile_cached(model, shapes, weights, info)
    return Model(plan, prepared) if isinstance(device, str) else open_model(plan, prepared, device)


def load(path: str | os.PathLike[str], *, device: int = 0) -> Model:
    """Read a saved model and put it on the device of this index."""
    return open_model(*read_model(path), device)


def check_precision(precision: str) -> None:
    if precision != "fp32":
        raise UnsupportedError(f"The precision {precision!r} is not supported. Use 'fp32'.")


def device_info(device: int | str) -> DeviceInfo:
    if not isinstance(device, str):
        return runtime.find_device(device).info
    if device not in PROFILES:
        raise InputError(f"There is no profile {device!r}. Choose one of: {', '.join(PROFILES)}.")
    return PROFILES[device]

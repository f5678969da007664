"""The public functions. Those that need TVM import it late, so that a saved model runs without it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from targets.vulkan import runtime, versions
from targets.vulkan.compile_cache import compile_cached
from targets.vulkan.device import DeviceInfo
from targets.vulkan.errors import InputError
from targets.vulkan.model import Model, open_model
from targets.vulkan.plan.file import read_model
from targets.vulkan.profiles import PROFILES
from targets.vulkan.request import Precision, Request
from targets.vulkan.specializing import SpecializingModel, values_wanted

if TYPE_CHECKING:
    from tvm.target import Target
    from tvm.transform import Pass


def devices() -> list[DeviceInfo]:
    """The machine's Vulkan devices, best first. Entry `i` is `tvm.vulkan(i)`."""
    return [device.info for device in runtime.list_devices()]


def target(device: int | str = 0) -> Target:
    """The TVM target for the local device of this index, or for the profile of this name."""
    versions.require_tvm()
    from targets.vulkan import plugin

    result = device_info(device).to_target()
    plugin.register(replace=True)
    return result


def pipeline(target: Target, lift_params: bool = False, precision: str = "fp32") -> Pass:
    """The tuned Relax pipeline, for `tvm.compile(mod, target, relax_pipeline=...)`.

    With `lift_params`, weight packing moves to a function of its own, as in `LiftTransformParams`.
    """
    versions.require_tvm()
    from targets.vulkan import lowering

    return lowering.pipeline(target, lift_params, Precision.named(precision))


def compile(
    model: Any,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    precision: str = "fp32",
    *,
    weights: Sequence[Any] | None = None,
    values: Mapping[str, Any] | None = None,
    device: int | str = 0,
) -> Model:
    """Compile an ONNX path or `ModelProto`, an `ExportedProgram` or its `.pt2` path, or an `IRModule`.

    `shapes` fixes the shapes of inputs by name, and `values` the contents of ONNX inputs. `weights` are the
    arrays for the last parameters of an `IRModule`'s `main`. `device` is the index of a local device, or the
    name of a profile; a model compiled for one needs no device until it is called, and then takes device 0.
    """
    return compile_request(Request(model, shapes, weights, values or {}, Precision.named(precision)), device)


def compile_request(
    request: Request, device: int | str, progress: Callable[[str], None] = lambda stage: None
) -> Model:
    info = device_info(device)

    def build(request: Request) -> Model:
        plan, prepared = compile_cached(request, info, progress)
        progress("Building pipelines")
        return Model(plan, prepared) if isinstance(device, str) else open_model(plan, prepared, device)

    try:
        return build(request)
    except Exception as error:
        if not (names := values_wanted(error)):
            raise
    from targets.vulkan.importing import declared_inputs, with_own_model

    request = with_own_model(request)
    return SpecializingModel(request, names, declared_inputs(request), build)


def load(path: str | os.PathLike[str], *, device: int = 0) -> Model:
    """Read a saved model and put it on the device of this index."""
    return open_model(*read_model(path), device)


def device_info(device: int | str) -> DeviceInfo:
    if not isinstance(device, str):
        return runtime.find_device(device).info
    if device not in PROFILES:
        raise InputError(f"There is no profile {device!r}. Choose one of: {', '.join(PROFILES)}.")
    return PROFILES[device]

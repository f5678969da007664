"""The public functions."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

from targets.vulkan import runtime
from targets.vulkan.api import door
from targets.vulkan.api.compile_cache import compile_cached, open_cached
from targets.vulkan.api.loose_plan import LoosePlan
from targets.vulkan.api.model import CompiledModel, Model
from targets.vulkan.api.specializing import SpecializingModel, Wanted
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.device.profiles import PROFILES
from targets.vulkan.errors import InputError
from targets.vulkan.plan.request import Precision, Request, checked_hints, checked_seed
from targets.vulkan.runtime.model_file import ModelFile

if TYPE_CHECKING:
    from tvm.target import Target
    from tvm.transform import Pass

    from targets.vulkan.tools.tuning.search import Outcome


def devices() -> list[DeviceInfo]:
    """The machine's Vulkan devices, best first. Entry `i` is `tvm.vulkan(i)`."""
    return runtime.list_devices()


def target(device: int | str = 0) -> Target:
    """The TVM target for the local device of this index, or for the profile of this name."""
    result = door.target.to_target(device_info(device))
    door.plugin.register(replace=True)
    return result


def pipeline(
    target: Target,
    lift_params: bool = False,
    precision: str = "fp32",
    *,
    typical: Mapping[str, int] | None = None,
    winograd: bool = True,
) -> Pass:
    """The tuned Relax pipeline, for `tvm.compile(mod, target, relax_pipeline=...)`.

    With `lift_params`, weight packing moves to a function of its own, as in `LiftTransformParams`.
    """
    return door.pipeline.pipeline(
        target, lift_params, Precision.named(precision), checked_hints(typical), winograd
    )


def compile(
    model: Any,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    precision: str = "fp32",
    *,
    weights: Sequence[Any] | None = None,
    values: Mapping[str, Any] | None = None,
    device: int | str = 0,
    typical: Mapping[str, int] | None = None,
    tune: float = 0,
    winograd: bool = True,
    seed: int = 0,
) -> Model:
    """Compile an ONNX path or `ModelProto`, an `ExportedProgram` or its `.pt2` path, or an `IRModule`.

    `shapes` fixes the shapes of inputs by name, and `values` the contents of ONNX inputs. `weights` are the
    arrays for the last parameters of an `IRModule`'s `main`. `device` is the index of a local device, or the
    name of a profile; a model compiled for one needs no device until it is called, and then takes device 0.

    Kernels are chosen for the `typical` value of each symbolic size; other values still run. `tune` first
    searches for faster kernels for so many seconds, and keeps them in the device's tuning records.
    `winograd=False` keeps a NaN or a huge pixel from reaching outputs beyond a convolution's window. `seed`
    decides what random operators draw.
    """
    if not isinstance(tune, Real) or isinstance(tune, bool) or not 0 <= float(tune) < math.inf:
        raise InputError(f"`tune` is {tune!r}. Give the seconds to search for, as in tune=60.")
    if tune and isinstance(device, str):
        raise InputError(
            f"Tuning times kernels on a device, and {device!r} is a profile. Give a device's index."
        )
    request = Request(
        model,
        shapes,
        weights,
        values or {},
        Precision.named(precision),
        checked_hints(typical),
        bool(winograd),
        checked_seed(seed),
    )
    return compile_request(request, device, tune=tune)


def compile_request(
    request: Request, device: int | str, progress: Callable[[str], None] = lambda stage: None, tune: float = 0
) -> Model:
    info = device_info(device)

    def build(request: Request) -> CompiledModel:
        if tune:
            tune_request(request, int(device), tune, progress)
        if isinstance(device, str):
            file = compile_cached(request, info, progress)
            return CompiledModel(file, 0, LoosePlan(file, request, info))

        def upload(file: ModelFile) -> CompiledModel:
            progress("Building pipelines")
            return CompiledModel.opened(file, device, LoosePlan(file, request, info))

        return open_cached(request, info, progress, upload)

    try:
        return build(request)
    except Exception as error:
        if not (wanted := Wanted.by(error)):
            raise
    request = door.importing.with_own_model(request)
    return SpecializingModel(request, wanted, door.importing.declared_inputs(request), build)


def tune_request(
    request: Request, device: int, seconds: float, progress: Callable[[str], None]
) -> list[Outcome]:
    progress("Reading the model")
    mod = door.importing.import_request(request).module
    info = device_info(device)
    with door.driver.explaining_tvm_errors():
        return door.search.tune(
            mod, info, device, seconds, progress, request.precision, request.typical, request.winograd
        )


def load(path: str | os.PathLike[str], *, device: int = 0) -> Model:
    """Read a saved model and put it on the device of this index."""
    return CompiledModel.opened(ModelFile.open(path), device)


def device_info(device: int | str) -> DeviceInfo:
    if not isinstance(device, str):
        return runtime.find_device(device)
    if device not in PROFILES:
        raise InputError(f"There is no profile {device!r}. Choose one of: {', '.join(PROFILES)}.")
    return PROFILES[device]

"""From a user's model to a plan: import, prepare, transform the weights on the host, schedule, read."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import tvm
from tvm import relax
from tvm.relax.backend.gpu_generic import pipeline as stock_pipeline

import relax_passes as rp
from relax_passes.dead_code import keep_reachable
from relax_passes.frontends import Imported
from targets import cpu
from targets.vulkan.device import DeviceInfo
from targets.vulkan.errors import Error, InputError, UnsupportedError
from targets.vulkan.plan.reader import read_plan
from targets.vulkan.plan.steps import Plan

Shapes = Mapping[str, Sequence[int | str]]

_TRANSFORM = "main_transform_params"


def import_model(model: Any, shapes: Shapes | None = None, weights: Sequence[Any] | None = None) -> Imported:
    if isinstance(model, tvm.IRModule):
        if shapes is not None:
            raise InputError("`shapes` is for ONNX models. An IRModule declares its shapes itself.")
        return _import_module(model, weights)
    if not isinstance(model, str | os.PathLike) and type(model).__name__ != "ModelProto":
        raise InputError(
            f"Cannot compile a {type(model).__name__}. Pass an ONNX path or ModelProto, or an IRModule."
        )
    if weights is not None:
        raise InputError("`weights` is for an IRModule. An ONNX model brings its own.")
    from relax_passes.frontends.onnx import import_onnx

    return import_onnx(model, shapes)


def compile_plan(
    imported: Imported,
    device: DeviceInfo,
    progress: Callable[[str], None] = lambda stage: None,
    baseline: bool = False,
) -> tuple[Plan, dict[str, np.ndarray]]:
    """With `baseline`, TVM's own passes and dlight schedules stand in for ours, for benchmarks."""
    target = device.to_target()
    prepare, schedule = _baseline_passes(target) if baseline else _tuned_passes(target)
    with _explaining_tvm_errors():
        progress("Optimizing the graph")
        with target:
            mod = prepare(imported.module)
        progress("Preparing the weights")
        weights = cpu.run(mod, _TRANSFORM, imported.weights) if _TRANSFORM in mod else imported.weights
        progress("Choosing kernels")
        with target:
            mod = schedule(keep_reachable(mod, ["main"]))
        return read_plan(mod, device, imported.input_names, imported.output_names, weights, progress)


def _tuned_passes(target: tvm.target.Target) -> tuple[tvm.transform.Pass, tvm.transform.Pass]:
    from targets.vulkan import lowering

    return lowering.prepare(target, lift_params=True), lowering.schedule(target)


def _baseline_passes(target: tvm.target.Target) -> tuple[tvm.transform.Pass, tvm.transform.Pass]:
    prepare = [relax.transform.DecomposeOpsForInference(), rp.LiftTransformParams(keep_compact=True)]
    schedule = [
        *stock_pipeline.library_dispatch_passes(target),
        *stock_pipeline.legalize_passes(target),
        relax.transform.RewriteDataflowReshape(),
    ]
    return tvm.transform.Sequential(prepare), tvm.transform.Sequential(schedule)


@contextmanager
def _explaining_tvm_errors() -> Iterator[None]:
    try:
        yield
    except (Error, rp.Error):
        raise
    except (RuntimeError, ValueError, TypeError, NotImplementedError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UnsupportedError(
            f"The model could not be compiled: {cause} ({type(error).__name__}). "
            "Fixed input shapes may avoid this; if not, please report it."
        ) from error


def _import_module(mod: tvm.IRModule, weights: Sequence[Any] | None) -> Imported:
    if "main" not in mod or not isinstance(mod["main"], relax.Function):
        raise InputError("The module has no Relax function named main. Give its entry point that name.")
    main = mod["main"]
    attrs = main.attrs or {}
    if weights is None:
        weights = attrs.get("params", ())
    if isinstance(weights, Mapping):
        raise InputError("`weights` is a dict. Pass a list, in the order of main's last parameters.")
    count = int(attrs.get("num_input", max(len(main.params) - len(weights), 0)))
    params = list(main.params)
    if len(weights) != len(params) - count:
        names = ", ".join(param.name for param in params[count:]) or "none"
        raise InputError(
            f"main has {len(params) - count} weights ({names}), but {len(weights)} were given. "
            "Pass `weights` with one array for each parameter after the inputs."
        )
    arrays = [_weight(param, weight) for param, weight in zip(params[count:], weights, strict=True)]
    mod = keep_reachable(mod, ["main"]).clone()
    mod["main"] = main.without_attr("params").with_attrs({"num_input": count, "global_symbol": "main"})
    outputs = _count_values(main.ret_ty)
    output_names = ["output"] if outputs == 1 else [f"output{i}" for i in range(outputs)]
    return Imported(mod, arrays, [param.name for param in params[:count]], output_names)


def _count_values(ty: tvm.ir.Type) -> int:
    return sum(map(_count_values, ty.fields)) if isinstance(ty, relax.TupleType) else 1


def _weight(param: relax.Var, weight: Any) -> np.ndarray:
    # A copy, because the model must not change when the caller's array does.
    array = weight.numpy() if isinstance(weight, tvm.runtime.Tensor) else np.array(weight, order="C")
    if not isinstance(param.ty, relax.TensorType):
        raise UnsupportedError(f"The weight {param.name} has the type {param.ty}. Make each weight a tensor.")
    declared = getattr(param.ty.shape, "values", array.shape)
    fits = len(declared) == array.ndim and all(
        not isinstance(size, tvm.tirx.IntImm) or size.value == actual
        for size, actual in zip(declared, array.shape, strict=True)
    )
    if not fits or str(array.dtype) != str(param.ty.dtype):
        raise InputError(
            f"The weight {param.name} is {array.dtype}{list(array.shape)}, but main declares {param.ty}. "
            "Convert it, or check the order of `weights`."
        )
    return array

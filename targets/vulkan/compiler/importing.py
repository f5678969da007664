"""Imports what a user passes as a Relax module and its weights."""

from __future__ import annotations

import copy
import gc
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tvm
from tvm import relax

from relax_passes.errors import Error
from relax_passes.frontends import Imported, NeedsShapes, NeedsValues
from relax_passes.frontends.onnx import import_onnx
from relax_passes.frontends.onnx.external_data import external_files as external_files
from relax_passes.frontends.onnx.importer import import_loosely
from relax_passes.frontends.onnx.inputs import input_variables
from relax_passes.frontends.onnx.model import read_model
from relax_passes.ir.exprs import relax_functions, variables
from relax_passes.ir.rewrite import collector_paused
from relax_passes.operators.random_numbers import STATE_NAME, initial_state
from relax_passes.passes.dead_code import keep_reachable
from targets.vulkan.errors import InputError, UnsupportedError
from targets.vulkan.plan.request import Request, Shapes, is_torch_program
from targets.vulkan.plan.steps import Port
from targets.vulkan.runtime.inputs import convert_input


def import_model(
    model: Any,
    shapes: Shapes | None = None,
    weights: Sequence[Any] | None = None,
    values: Mapping[str, Any] | None = None,
) -> Imported:
    is_module = isinstance(model, tvm.IRModule)
    if not is_module and not is_torch_program(model) and not _is_onnx(model):
        raise InputError(
            f"Cannot compile a {type(model).__name__}. Pass an ONNX path, bytes or ModelProto, "
            "the result of torch.export.export or its .pt2 file, or an IRModule."
        )
    if weights is not None and not is_module:
        raise InputError("`weights` is for an IRModule. Other models bring their own.")
    if is_module and shapes is not None:
        raise InputError("`shapes` is for ONNX and PyTorch models. An IRModule declares its shapes itself.")
    if values and (is_module or is_torch_program(model)):
        raise InputError("`values` is for ONNX models. Make those inputs constants of this one.")
    if is_module:
        return _import_module(model, weights)
    if is_torch_program(model):
        return _torch_frontend().import_torch(model, shapes)
    return _import_onnx(import_onnx, model, shapes, values)


def _import_onnx(
    importer: Callable[..., Imported], model: Any, shapes: Shapes | None, values: Mapping[str, Any] | None
) -> Imported:
    with collector_paused():
        imported = importer(model, shapes, _typed(values, Request(model, shapes)) if values else None)
        # The importer's cycles would keep the weights alive.
        gc.collect(0)
    return imported


def import_request(request: Request) -> Imported:
    imported = import_model(request.model, request.shapes, request.weights, request.values)
    inputs = list(imported.module["main"].params)[: len(imported.input_names)]
    symbols = [symbol.name for symbol in variables([tensor.ty for tensor in inputs])]
    symbols += [scalar.name for scalar in inputs if isinstance(scalar.ty, tvm.ir.PrimType)]
    if unknown := [name for name in request.typical if name not in symbols]:
        raise InputError(
            f"`typical` names {unknown[0]!r}, which is no symbolic size of an input. "
            f"Those are: {', '.join(dict.fromkeys(symbols)) or 'none'}."
        )
    return _seeded(imported, request.seed)


def import_loose_request(request: Request, inputs: Sequence[Port]) -> tuple[Imported, dict[str, int]]:
    """An ONNX model's loose module, and the typical values of its sizes. `inputs` are the usual plan's."""
    imported = _import_onnx(import_loosely, request.model, request.shapes, request.values)
    typical = {
        size.name: request.typical[name]
        for port, tensor in zip(inputs, imported.module["main"].params, strict=False)
        for name, size in zip(port.shape, tensor.ty.shape.values, strict=True)
        if isinstance(name, str) and name in request.typical
    }
    return _seeded(imported, request.seed), typical


def _seeded(imported: Imported, seed: int) -> Imported:
    if STATE_NAME in imported.state_names:
        imported.weights[imported.state_names.index(STATE_NAME)] = initial_state(seed)
    return imported


def import_for_feeds(model: Any, feeds: Mapping[str, np.ndarray]) -> Imported:
    """Import a model at the feeds' shapes. Feeds that the model's structure depends on become constants."""
    shapes = {name: array.shape for name, array in feeds.items()}
    values = dict[str, np.ndarray]()
    while True:
        try:
            return import_model(model, shapes, values=values)
        except NeedsValues as error:
            if not (wanted := set(error.names) - values.keys()):
                raise
            values |= {name: feeds[name] for name in wanted}


def can_import_onnx(model: Any) -> bool:
    try:
        import_onnx(model)
    except Error as error:
        return isinstance(error, NeedsValues | NeedsShapes)
    return True


def declared_inputs(request: Request) -> list[Port]:
    """The inputs that the compiled model will have, found without compiling it."""
    if is_torch_program(request.model):
        variables = _torch_frontend().declared_variables(request.model, request.shapes)
    else:
        variables = input_variables(read_model(request.model).graph, request.shapes or {})
    return [_port(name, variable.ty) for name, variable in variables.items() if name not in request.values]


def with_own_model(request: Request) -> Request:
    """The request with a copy of its model, to compile later when the file or object may have changed."""
    return replace(request, model=copy.deepcopy(read_model(request.model)))


def _is_onnx(model: Any) -> bool:
    return (
        isinstance(model, str | os.PathLike | bytes | bytearray | memoryview)
        or type(model).__name__ == "ModelProto"
    )


def _torch_frontend() -> Any:
    try:
        from relax_passes.frontends.torch import importer  # noqa: PLC0415
    except ModuleNotFoundError as error:
        raise UnsupportedError(f"A PyTorch model needs {error.name}. Install the extra `torch`.") from error
    return importer


def _port(name: str, ty: Any) -> Port:
    if isinstance(ty, tvm.ir.PrimType):
        return Port(name, str(ty), (), numbers=(name,))
    sizes = [size.value if isinstance(size, tvm.tirx.IntImm) else str(size) for size in ty.shape.values]
    return Port(name, str(ty.dtype), tuple(sizes), buffer=name)


def _typed(values: Mapping[str, Any], request: Request) -> dict[str, np.ndarray]:
    ports = {port.name: port for port in declared_inputs(request)}
    if unknown := [name for name in values if name not in ports]:
        raise InputError(
            f"`values` names {unknown[0]!r}, which is no input. The inputs are: {', '.join(ports)}."
        )
    return {name: convert_input(ports[name], value) for name, value in values.items()}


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
    mod = _with_calls_inlined(mod)
    outputs = _count_values(main.ret_ty)
    output_names = ["output"] if outputs == 1 else [f"output{i}" for i in range(outputs)]
    return Imported(mod, arrays, [param.name for param in params[:count]], output_names)


def _with_calls_inlined(mod: tvm.IRModule) -> tvm.IRModule:
    """Inline calls of Relax functions, since a plan has one. A recursive one stays, to be refused by name."""
    callees = {name: func for name, func in relax_functions(mod).items() if name != "main"}
    for name, func in callees.items():
        mod[name] = func.without_attr("global_symbol")
    return relax.transform.InlinePrivateFunctions()(mod) if callees else mod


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

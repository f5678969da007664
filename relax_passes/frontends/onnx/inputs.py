"""A model's inputs, with the shapes and values that the user gives them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from tvm import relax
from tvm.ir import Var

from relax_passes.errors import Error
from relax_passes.frontends.arguments import Shapes, check_names, check_shapes
from relax_passes.frontends.onnx.values import checked_dtype, identifier


def fixed_inputs(graph: onnx.GraphProto, values: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """`values` in the types that the model declares."""
    inputs, result = _inputs(graph), {}
    check_names("values", values, inputs)
    for name, value in values.items():
        dtype = _declared_dtype(inputs[name])
        given = np.asarray(value)
        if given.dtype.kind not in "biufV":
            raise Error(f"the value of '{name}' must be an array of numbers, not {value!r}")
        with np.errstate(all="ignore"):
            result[name] = given.astype(dtype)
        if "float" not in dtype and np.any(result[name] != given):
            raise Error(f"the value of '{name}' does not fit its type, {dtype}")
    return result


def _inputs(graph: onnx.GraphProto) -> dict[str, onnx.ValueInfoProto]:
    initializers = {tensor.name for tensor in graph.initializer}
    return {value.name: value for value in graph.input if value.name not in initializers}


def input_variables(graph: onnx.GraphProto, shapes: Shapes, is_loose: bool = False) -> dict[str, Var]:
    """A variable for each input. A named size that `shapes` fixes for one input is fixed for all.

    With `is_loose`, axes share a symbol only where `shapes` gives its name.
    """
    inputs = _inputs(graph)
    check_shapes(shapes, inputs)
    dtypes = {name: _declared_dtype(value) for name, value in inputs.items()}
    declared = {name: _declared_shape(value, name in shapes) for name, value in inputs.items()}
    named: dict[str, int | str] = {}
    for name, shape in shapes.items():
        _check_fits(name, shape, declared[name])
        for old, new in zip(declared[name] or (), shape, strict=False):
            if isinstance(old, str):
                named.setdefault(old, new)

    symbols: dict[str, Var] = {}

    def size(entry: int | str) -> int | Var:
        if isinstance(entry, str):
            return symbols.setdefault(entry, Var(identifier(entry), "int64"))
        return int(entry)

    def entries(name: str) -> list[int | str]:
        own = [named.get(entry, entry) if isinstance(entry, str) else entry for entry in declared[name] or ()]
        return list(shapes.get(name, own))

    uses = Counter(entry for name in inputs for entry in entries(name))
    binding = {entry for shape in shapes.values() for entry in shape}
    result = {}
    for name in inputs:
        sizes, own = [], entries(name)
        for axis, entry in enumerate(own):
            if is_loose and isinstance(entry, str) and uses[entry] > 1 and entry not in binding:
                label = f"{entry}_of_{name}_{axis}" if own.count(entry) > 1 else f"{entry}_of_{name}"
                sizes.append(Var(identifier(label), "int64"))
            else:
                sizes.append(size(entry))
        result[name] = Var(identifier(name), relax.TensorType(sizes, dtypes[name]))
    return result


def _declared_dtype(value: onnx.ValueInfoProto) -> str:
    if not value.type.HasField("tensor_type"):
        raise Error(f"the input '{value.name}' is not a numeric tensor; only those are supported")
    return checked_dtype(value.type.tensor_type.elem_type, f"the input '{value.name}'")


def _declared_shape(value: onnx.ValueInfoProto, is_given: bool) -> list[int | str] | None:
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        if is_given:
            return None
        raise Error(f"the model does not give the rank of its input '{value.name}'; give its shape in shapes")
    return [_declared_size(dim, f"{value.name}_{axis}") for axis, dim in enumerate(tensor.shape.dim)]


def _declared_size(dim: onnx.TensorShapeProto.Dimension, default_name: str) -> int | str:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return dim.dim_param if dim.dim_param not in ("", "?") else default_name


def _check_fits(name: str, shape: Sequence[int | str], declared: list[int | str] | None) -> None:
    if declared is None:
        return
    given = f"shapes gives {tuple(shape)} for '{name}', but the model declares {tuple(declared)}"
    if len(shape) != len(declared):
        raise Error(f"{given}; give {len(declared)} sizes")
    for axis, (old, new) in enumerate(zip(declared, shape, strict=True)):
        if isinstance(old, int) and old != new:
            raise Error(f"{given}; axis {axis} is fixed at {old}")

"""Evaluating nodes at import: constants through ONNX's reference, and arithmetic on symbolic sizes."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from tvm import tirx

from relax_passes.frontends.onnx.node import Node
from relax_passes.frontends.onnx.reference import evaluate
from relax_passes.frontends.onnx.values import checked_dtype, is_symbolic, size_array
from relax_passes.ir.compute import int64
from relax_passes.ir.exprs import Size, same_size
from relax_passes.ir.sizes import is_always, larger, smaller

_MAX_ELEMENTS = 1 << 22  # a larger fill or broadcast is cheaper to compute than to store
_MAX_SIZES = 64


def _largest(*arrays: Any) -> float:
    return max((array.size for array in arrays if array is not None), default=0)


def _broadcast(*arrays: Any) -> float:
    return math.prod(np.broadcast_shapes(*(array.shape for array in arrays if array is not None)))


_NO_LARGER = """Abs Cast Ceil Compress Constant Cos CumSum Exp Flatten Floor GatherElements Log Neg NonZero
    Not Reciprocal ReduceMax ReduceMin ReduceProd ReduceSum Reshape Round ScatterElements ScatterND Sign Sin
    Slice Split Sqrt Squeeze Transpose Trilu Unsqueeze"""
_BROADCASTING = """Add And Clip Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Or Pow Sub
    Sum Where Xor"""
# The operators that exporters use for shapes, masks and positions, each with a bound on its result's size.
_FOLDED: dict[str, Callable[..., float]] = {
    **dict.fromkeys(_NO_LARGER.split(), _largest),
    **dict.fromkeys(_BROADCASTING.split(), _broadcast),
    "Concat": lambda *parts: sum(part.size for part in parts),
    "ConstantOfShape": lambda shape: math.prod(shape.tolist()),
    "Expand": lambda data, shape: math.prod(np.broadcast_shapes(data.shape, shape.tolist())),
    "Gather": lambda data, indices: data.size // max(min(data.shape), 1) * indices.size,
    "Range": lambda start, limit, step: (limit.item() - start.item()) / (step.item() or math.nan),
    "Tile": lambda data, repeats: data.size * math.prod(repeats.tolist()),
}
_ARITHMETIC: dict[str, Callable[..., Size]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": lambda a, b: tirx.truncdiv(int64(a), int64(b)),
    "Neg": operator.neg,
    "Abs": lambda a: larger(a, -a),
    "Floor": lambda a: a,
    "Ceil": lambda a: a,
    "Min": lambda *sizes: functools.reduce(smaller, sizes),
    "Max": lambda *sizes: functools.reduce(larger, sizes),
}
# For each comparison, when it surely holds and when it surely does not. Exporters compare sizes with -1.
_COMPARISONS: dict[str, Callable[[Size, Size], tuple[bool, bool]]] = {
    "Equal": lambda a, b: (same_size(a, b), is_always(a < b) or is_always(a > b)),
    "Less": lambda a, b: (is_always(a < b), is_always(a >= b)),
    "LessOrEqual": lambda a, b: (is_always(a <= b), is_always(a > b)),
    "Greater": lambda a, b: (is_always(a > b), is_always(a <= b)),
    "GreaterOrEqual": lambda a, b: (is_always(a >= b), is_always(a < b)),
}
# The operators that only move elements, each with the inputs that hold them (None for all).
_MOVES: dict[str, tuple[int, ...] | None] = {
    **dict.fromkeys(("Expand", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Tile"), (0,)),
    **dict.fromkeys(("Transpose", "Unsqueeze"), (0,)),
    "Concat": None,
    "Where": (1, 2),
}


def fold(proto: onnx.NodeProto, node: Node) -> list[np.ndarray] | None:
    """The results of a node whose inputs are all arrays, or None if it has to run with the model."""
    if proto.op_type not in _FOLDED:
        return None
    if not any(map(is_symbolic, node.inputs)):
        is_small = _FOLDED[proto.op_type](*node.inputs) <= _MAX_ELEMENTS
        return evaluate(proto, node.inputs, node.opset) if is_small else None
    if _largest(*node.inputs) > _MAX_SIZES:
        return None
    if proto.op_type in _MOVES:
        return _move(proto, node)
    result = _compute(node)
    return None if result is None else [result]


def _whole_numbers(array: Any) -> np.ndarray | None:
    """The array as Python integers and symbolic sizes, or None if an element is not whole."""
    if is_symbolic(array):
        return array
    items = array.ravel().tolist()
    if not all(float(item).is_integer() for item in items):
        return None
    return np.array([int(item) for item in items], object).reshape(array.shape)


def _compute(node: Node) -> np.ndarray | None:
    arrays: list[Any] = [_whole_numbers(array) for array in node.inputs if array is not None]
    op_type, of = node.op_type, node.dtype(0)
    if any(array is None for array in arrays) or _broadcast(*arrays) > _MAX_SIZES:
        return None
    if op_type == "Cast":
        to = checked_dtype(node.attrs["to"])
        is_exact = to in ("int32", "int64", "float32", "float64")
        return size_array(list(arrays[0].flat), arrays[0].shape, to) if is_exact else None
    if op_type == "ReduceProd" and arrays[0].ndim == 1 and not node.attrs.get("noop_with_empty_axes"):
        return size_array([math.prod(arrays[0])], [1] * node.attrs["keepdims"], of)
    spread = np.broadcast_arrays(*arrays)
    groups = list(zip(*(array.ravel().tolist() for array in spread), strict=True))
    shape = spread[0].shape
    if op_type in _COMPARISONS:
        answers = [_COMPARISONS[op_type](*group) for group in groups]
        if all(map(any, answers)):
            return np.array([holds for holds, _ in answers], bool).reshape(shape)
        return None
    operation = _ARITHMETIC.get(op_type)
    if op_type == "Mod":
        operation = (lambda a, b: tirx.truncmod(int64(a), int64(b))) if node.attrs["fmod"] else operator.mod
    if operation is None or (op_type == "Div" and "float" in of):
        return None
    return size_array([operation(*group) for group in groups], shape, of)


def _move(proto: onnx.NodeProto, node: Node) -> list[np.ndarray] | None:
    """Fold a move of symbolic sizes: run the operator on the elements' positions, then look them up again."""
    data_inputs = _MOVES[proto.op_type] or range(len(node.inputs))
    arrays: list[Any] = list(node.inputs)
    elements: list[Size] = []
    for index, array in enumerate(arrays):
        if index in data_inputs:
            numbers = _whole_numbers(array)
            if numbers is None:
                return None
            arrays[index] = np.arange(len(elements), len(elements) + array.size).reshape(array.shape)
            elements += numbers.ravel().tolist()
        elif is_symbolic(array):
            return None
    if _FOLDED[proto.op_type](*arrays) > _MAX_SIZES:
        return None
    of = node.dtype(data_inputs[0])
    results = evaluate(proto, arrays, node.opset)
    return [size_array([elements[number] for number in moved.flat], moved.shape, of) for moved in results]

"""Evaluating nodes at import: constants through ONNX's reference, and arithmetic on symbolic sizes."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import tvm
from onnx.reference import ReferenceEvaluator

from relax_passes.exprs import Size, same_size, variables
from relax_passes.frontends.onnx.node import Node, size_array

_MAX_ELEMENTS = 1 << 22  # a larger fill or broadcast is cheaper to compute than to store
_NEVER = {"DequantizeLinear", "Dropout", "If"}
_ARITHMETIC: dict[str, Callable[..., Size]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": tvm.tirx.truncdiv,
    "Neg": operator.neg,
    "Min": tvm.tirx.min,
    "Max": tvm.tirx.max,
}
# These only move elements. For each, the inputs that hold them; None for all.
_MOVES: dict[str, tuple[int, ...] | None] = {
    **dict.fromkeys(("Gather", "Slice", "Squeeze", "Unsqueeze", "Reshape", "Transpose", "Identity"), (0,)),
    "Concat": None,
    "Where": (1, 2),
}


def fold(proto: onnx.NodeProto, node: Node) -> list[np.ndarray] | None:
    """The results of a node whose inputs are all arrays, or None if it has to run with the model."""
    arrays: list[Any] = node.inputs
    if proto.op_type in _NEVER or proto.domain not in ("", "ai.onnx"):
        return None
    if any(array is not None and array.dtype == object for array in arrays):
        result = _fold_symbolic(proto, node)
        return None if result is None else [result]
    if proto.op_type in ("ConstantOfShape", "Expand") and math.prod(arrays[-1].tolist()) > _MAX_ELEMENTS:
        return None
    return _evaluate(proto, arrays, node.opset)


def _evaluate(proto: onnx.NodeProto, arrays: list[Any], opset: int) -> list[np.ndarray]:
    # By position, because one name may feed two inputs that now hold different arrays.
    names = ["" if array is None else f"input{index}" for index, array in enumerate(arrays)]
    call = onnx.helper.make_node(proto.op_type, names, [f"output{i}" for i in range(len(proto.output))])
    call.attribute.extend(proto.attribute)
    feeds = {name: array for name, array in zip(names, arrays, strict=True) if name}
    inputs, outputs = (list(map(onnx.helper.make_empty_tensor_value_info, n)) for n in (feeds, call.output))
    graph = onnx.helper.make_graph([call], "node", inputs, outputs)  # a bare node would get the newest opset
    with np.errstate(all="ignore"):
        results = ReferenceEvaluator(graph, opsets={"": opset}).run(None, feeds)
    return [np.asarray(result) for result in results]


def _fold_symbolic(proto: onnx.NodeProto, node: Node) -> np.ndarray | None:
    arrays: list[Any] = node.inputs
    if proto.op_type == "Cast":
        return arrays[0] if node.attrs["to"] == onnx.TensorProto.INT64 else None
    if proto.op_type in _MOVES:
        return _move(proto, node)
    if proto.op_type not in _ARITHMETIC and proto.op_type != "Equal":
        return None
    spread = np.broadcast_arrays(*arrays)
    groups = list(zip(*(array.ravel().tolist() for array in spread), strict=True))
    if proto.op_type == "Equal":
        answers = [_equal(*group) for group in groups]
        return None if None in answers else np.reshape(np.array(answers, bool), spread[0].shape)
    if len(arrays) > 2:
        return None
    results = [_ARITHMETIC[proto.op_type](*map(tvm.relax.prim_value, group)) for group in groups]
    return size_array(results, spread[0].shape)


def _move(proto: onnx.NodeProto, node: Node) -> np.ndarray | None:
    """Runs the operator on the elements' numbers, and looks the elements up again."""
    data_inputs = _MOVES[proto.op_type] or range(len(node.inputs))
    arrays: list[Any] = list(node.inputs)
    elements: list[Size] = []
    for index, array in enumerate(arrays):
        if index in data_inputs:
            if node.dtype(index) != "int64":
                return None
            arrays[index] = np.arange(len(elements), len(elements) + array.size).reshape(array.shape)
            elements += array.ravel().tolist()
        elif array is not None and array.dtype == object:
            return None
    (moved,) = _evaluate(proto, arrays, node.opset)
    return size_array([elements[number] for number in moved.ravel()], moved.shape)


def _equal(a: Size, b: Size) -> bool | None:
    """None if it depends on the sizes. Exporters compare a size with -1, which it never is."""
    if isinstance(a, int) and isinstance(b, int) or same_size(a, b):
        return same_size(a, b)
    analyzer = tvm.sym.Analyzer()
    a, b = tvm.relax.prim_value(a), tvm.relax.prim_value(b)
    for symbol in variables(a, b):
        analyzer.update(symbol, tvm.sym.ConstIntBound(0, 1 << 40))
    return False if analyzer.can_prove(a < b) or analyzer.can_prove(a > b) else None

"""Evaluates one node on arrays by ONNX's reference evaluator, with fixes that make it follow the standard."""

from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from relax_passes.errors import Error
from relax_passes.frontends.messages import reason


def evaluate(proto: onnx.NodeProto, arrays: list[Any], opset: int) -> list[np.ndarray]:
    attributes = {attribute.name: attribute for attribute in proto.attribute}
    if proto.op_type in ("Squeeze", "Unsqueeze") and "axes" in attributes:
        # Before opset 13 the reference takes the axes one by one, so that each shifts the next.
        arrays, opset = [arrays[0], np.array(attributes.pop("axes").ints, np.int64)], 13
    if proto.op_type == "Slice" and len(arrays) == 5:
        arrays = _with_starts_inside(*arrays)

    # By position, because one name may feed two inputs that now hold different arrays.
    names = ["" if array is None else f"input{index}" for index, array in enumerate(arrays)]
    call = onnx.helper.make_node(proto.op_type, names, [f"output{i}" for i in range(len(proto.output))])
    call.attribute.extend(attributes.values())
    feeds = {name: array for name, array in zip(names, arrays, strict=True) if name}
    inputs, outputs = (list(map(onnx.helper.make_empty_tensor_value_info, n)) for n in (feeds, call.output))
    graph = onnx.helper.make_graph([call], "node", inputs, outputs)  # a bare node would get the newest opset
    try:
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(graph, opsets={"": opset}).run(None, feeds)
    except (IndexError, TypeError, ValueError) as error:
        raise Error(f"ONNX cannot evaluate it on its constant inputs: {reason(error)}") from error
    return [np.asarray(result) for result in results]


def _with_starts_inside(data: Any, starts: Any, ends: Any, axes: Any, steps: Any) -> list[Any]:
    """Clamp a slice's starts.

    The reference slices as Python does, where a backward slice from before the axis is empty.
    """
    lengths = np.take(data.shape, np.arange(starts.size) if axes is None else axes)
    return [data, np.maximum(starts, -lengths), ends, axes, steps]

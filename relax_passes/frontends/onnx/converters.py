"""Our own converters, for operators that TVM's importer gets wrong or hides from the passes.

To add one, write a function from a `Node` to its result (or a list of them) under `@converts`. A
converter that returns None leaves the node to TVM's.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from tvm import relax, tirx
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.exprs import Size, is_one, same_shape, same_size
from relax_passes.frontends.onnx.node import Node, Value, simplified, size_array

Converter = Callable[[Node], Value | list[Value] | None]
CONVERTERS: dict[str, Converter] = {}
_PAD_MODES = {b"constant": "constant", b"reflect": "reflect", b"edge": "replicate", b"wrap": "circular"}
_UNBOUNDED = 2**31 - 1  # exporters write this, or more, for "to the end"


def converts(op_type: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS[op_type] = converter
        return converter

    return register


@converts("Identity")
def _identity(node: Node) -> Value:
    return node.inputs[0]


@converts("Shape")
def _shape(node: Node) -> Value | None:
    data: Any = node.inputs[0]
    if not isinstance(data, np.ndarray) and not isinstance(data.ty.shape, relax.ShapeExpr):
        return None
    return size_array(node.shape(0)[node.attrs.get("start", 0) : node.attrs.get("end")])


@converts("Size")
def _size(node: Node) -> Value:
    return size_array([math.prod(node.shape(0))], ())


@converts("Cast")
def _cast(node: Node) -> Value | None:
    is_same = onnx.helper.tensor_dtype_to_np_dtype(node.attrs["to"]).name == node.dtype(0)
    return node.inputs[0] if is_same else None


@converts("CastLike")
def _cast_like(node: Node) -> Value | None:
    data = node.inputs[0]
    if node.dtype(0) == node.dtype(1):
        return data
    if isinstance(data, np.ndarray) and data.size == 1 and data.dtype != object:
        return data.astype(node.dtype(1))
    return None


@converts("Reshape")
def _reshape(node: Node) -> Value | None:
    if not node.is_known(1):
        return None
    old, new = node.shape(0), node.values(1, "shape") or []
    if not node.attrs.get("allowzero"):
        new = [old[axis] if _is(size, 0) else size for axis, size in enumerate(new)]
    new = [_quotient(old, [s for s in new if not _is(s, -1)]) if _is(size, -1) else size for size in new]
    return node.inputs[0] if same_shape(old, new) else relax.op.reshape(node.tensor(0), new)


def _quotient(numerator: list[Size], denominator: list[Size]) -> Size:
    """Cancels equal sizes first; TVM cannot, since a size might be zero."""
    above, below = list(numerator), []
    for size in denominator:
        index = next((i for i, other in enumerate(above) if same_size(size, other)), None)
        if index is None:
            below.append(size)
        else:
            del above[index]
    return simplified(math.prod(above) // math.prod(below))


@converts("Expand")
def _expand(node: Node) -> Value | None:
    if not node.is_known(1):
        return None
    own, wanted = node.shape(0), node.values(1) or []
    rank = max(len(own), len(wanted))
    pairs = zip([1] * (rank - len(own)) + own, [1] * (rank - len(wanted)) + wanted, strict=True)
    shape = [size if is_one(target) else target for size, target in pairs]
    return node.inputs[0] if same_shape(own, shape) else relax.op.broadcast_to(node.tensor(0), shape)


@converts("ConstantOfShape")
def _constant_of_shape(node: Node) -> Value | None:
    if not node.is_known(0):
        return None
    value = onnx.numpy_helper.to_array(node.attrs["value"]) if "value" in node.attrs else np.float32(0)
    return relax.op.full(node.values(0), node.to_tensor(np.reshape(value, ())))


@converts("Range")
def _range(node: Node) -> Value | None:
    if not node.is_known(0, 1, 2) or node.dtype(0) != "int64":
        return None
    start, limit, step = (np.asarray(value).item() for value in node.inputs)
    return relax.op.arange(start, limit, step, "int64")


@converts("Slice")
def _slice(node: Node) -> Value | None:
    if not node.is_known(1, 2, 3, 4):
        return None
    starts, ends = node.values(1, "starts") or [], node.values(2, "ends") or []
    shape = node.shape(0)
    axes = [axis % len(shape) for axis in node.values(3, "axes") or range(len(starts))]
    steps = node.values(4) or [1] * len(starts)
    if any(step < 0 for step in steps):
        return relax.op.strided_slice(node.tensor(0), axes, starts, ends, steps)
    starts = [_bound(start, shape[axis]) for start, axis in zip(starts, axes, strict=True)]
    ends = [_bound(end, shape[axis]) for end, axis in zip(ends, axes, strict=True)]
    ends = [
        max(s, e) if isinstance(s, int) and isinstance(e, int) else e
        for s, e in zip(starts, ends, strict=True)
    ]
    return relax.op.strided_slice(node.tensor(0), axes, starts, ends, steps, assume_inbound=True)


def _bound(index: Size, size: Size) -> Size:
    """A slice's start or end, counted from the front and within the axis."""
    if isinstance(index, int) and (index == 0 or abs(index) >= _UNBOUNDED):
        return size if index > 0 else 0
    if isinstance(index, int) and index < 0:
        return simplified(tirx.max(relax.prim_value(size + index), 0))
    return simplified(tirx.min(relax.prim_value(index), relax.prim_value(size)))


@converts("Gather")
def _gather(node: Node) -> Value:
    # Wrapping gives negative indices their meaning, and keeps any index inside the tensor.
    axis, indices = node.attrs.get("axis", 0), node.inputs[1]
    size = node.shape(0)[axis]
    is_checkable = isinstance(indices, np.ndarray) and indices.dtype != object and isinstance(size, int)
    if is_checkable and np.any((indices < -size) | (indices >= size)):
        raise Error(f"an index is outside axis {axis}, of size {size}")
    return relax.op.take(node.tensor(0), node.tensor(1), axis, mode="wrap")


@converts("GatherElements")
def _gather_elements(node: Node) -> Value:
    axis = node.attrs.get("axis", 0) % len(node.shape(0))
    size = relax.op.astype(node.to_tensor(size_array([node.shape(0)[axis]], ())), node.dtype(1))
    return relax.op.gather_elements(node.tensor(0), relax.op.floor_mod(node.tensor(1), size), axis)


@converts("GatherND")
def _gather_nd(node: Node) -> Value:
    """TVM's converter reads the sizes, which negative indices need, at run time."""
    batch_dims, indices = node.attrs.get("batch_dims", 0), node.inputs[1]
    sizes = size_array(node.shape(0)[batch_dims : batch_dims + int(node.shape(1)[-1])])
    if isinstance(indices, np.ndarray) and object not in (indices.dtype, sizes.dtype):
        wrapped = node.to_tensor(indices % sizes)
    else:
        wrapped = relax.op.floor_mod(node.tensor(1), node.to_tensor(sizes))
    return relax.op.gather_nd(node.tensor(0), wrapped, batch_dims)


@converts("Pad")
def _pad(node: Node) -> Value:
    rank, mode = len(node.shape(0)), node.attrs.get("mode", b"constant")
    if mode not in _PAD_MODES:
        raise Error(f"the mode {mode.decode()!r} is unknown; use constant, reflect, edge or wrap")
    pads, axes = node.values(1, "pads") or [], node.values(3) or range(rank)
    if len(pads) != 2 * len(axes) or not all(isinstance(width, int) for width in pads):
        raise Error(f"expected {2 * len(axes)} fixed widths, not {pads}; fix the input shapes")
    widths = [0] * (2 * rank)
    for index, axis in enumerate(axes):
        widths[2 * (axis % rank) : 2 * (axis % rank) + 2] = pads[index], pads[index + len(axes)]
    data = node.tensor(0)
    if mode != b"constant" and min(widths, default=0) < 0 < max(widths):
        # ONNX crops first, whereas nn.pad reflects what it is about to crop.
        data = relax.op.nn.pad(data, [min(width, 0) for width in widths])
        widths = [max(width, 0) for width in widths]
    value = (node.values(2, "value") or [0])[0]
    return relax.op.nn.pad(data, widths, _PAD_MODES[mode], float(value))


@converts("Clip")
def _clip(node: Node) -> Value | None:
    if not node.is_known(1, 2):
        return None
    result = node.tensor(0)
    for index, attribute, limit in ((1, "min", relax.op.maximum), (2, "max", relax.op.minimum)):
        bound = node.values(index, attribute)
        if bound and not math.isnan(bound[0]):
            result = limit(result, relax.const(bound[0], node.dtype(0)))
    return result


def _pairwise(combine: Callable[[Expr, Expr], Expr]) -> Converter:
    """TVM stacks the operands and reduces them, which hides `max(α·x, x)`."""
    return lambda node: functools.reduce(combine, map(node.tensor, range(len(node.inputs))))


CONVERTERS.update(
    Max=_pairwise(relax.op.maximum), Min=_pairwise(relax.op.minimum), Sum=_pairwise(relax.op.add)
)


@converts("Pow")
def _pow(node: Node) -> Value | None:
    if node.dtype(0) == node.dtype(1) or "float" not in node.dtype(0):
        return None
    exponent = node.inputs[1]
    if isinstance(exponent, np.ndarray) and exponent.dtype != object:
        return relax.op.power(node.tensor(0), node.to_tensor(exponent.astype(node.dtype(0))))
    return relax.op.power(node.tensor(0), relax.op.astype(node.tensor(1), node.dtype(0)))


@converts("Softmax")
def _softmax(node: Node) -> Value | None:
    """Before opset 13 the axes from `axis` on count as one, which changes nothing for the last."""
    is_last = node.attrs.get("axis", 1 if node.opset < 13 else -1) in (-1, len(node.shape(0)) - 1)
    return relax.op.nn.softmax(node.tensor(0), -1) if is_last else None


@converts("PRelu")
def _prelu(node: Node) -> Value | None:
    """Equal slopes stay a constant however many they are, so that `PReluToLeakyRelu` sees them."""
    slopes, shape = node.inputs[1], node.shape(0)
    if not isinstance(slopes, np.ndarray) or not shape or "float" not in node.dtype(0) or not slopes.size:
        return None
    if np.any(slopes != slopes.flat[0]):
        return None
    return relax.op.nn.prelu(node.tensor(0), node.to_tensor(slopes.ravel()[:1]), min(1, len(shape) - 1))


@converts("BatchNormalization")
def _batch_norm(node: Node) -> Value | None:
    if node.output_count > 1 or node.attrs.get("training_mode") or len(set(map(node.dtype, range(5)))) > 1:
        return None
    epsilon = node.attrs.get("epsilon", 1e-5)
    norm = relax.op.nn.batch_norm(*map(node.tensor, range(5)), axis=1, epsilon=epsilon, training=False)
    return relax.TupleGetItem(norm, 0)


@converts("LayerNormalization")
def _layer_norm(node: Node) -> Value | None:
    if node.output_count > 1:
        raise Error("its outputs Mean and InvStdDev are not supported; export it for inference")
    return None


@converts("Resize")
def _resize(node: Node) -> Value | None:
    """Refuses the forms that TVM's converter accepts and then answers wrongly."""
    shape = node.shape(0)
    for name, default in (("antialias", 0), ("axes", None), ("keep_aspect_ratio_policy", b"stretch")):
        if node.attrs.get(name, default) != default:
            raise Error(f"the attribute {name} is not supported; export the model without it")
    scales = node.values(2) if node.is_known(2) else None
    sizes = node.values(3) if node.is_known(3) else None
    if (scales and scales[:2] != [1, 1]) or (sizes and not same_shape(sizes[:2], shape[:2])):
        raise Error("resizing the first two axes is not supported; transpose them to the end")
    for scale, size in zip(scales or (), shape, strict=False):
        if not float(scale * size if isinstance(size, int) else scale).is_integer():
            raise Error(f"the scale {scale:g} does not give a whole size from {size}; give `sizes` instead")
    return None


def _is(size: Size, value: int) -> bool:
    return isinstance(size, int) and size == value

"""Pads. Those with fixed widths and a fixed value become `nn.pad`, which the passes merge and fold."""

from collections.abc import Sequence

from tvm import relax, te, tirx
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.exprs import Size, same_shape
from relax_passes.frontends.onnx.converters.registry import Result, converts
from relax_passes.frontends.onnx.node import Node
from relax_passes.frontends.onnx.values import is_symbolic
from relax_passes.operators.compute import Indices, Scalar, clamped, compute, dtype, is_inside, sizes
from relax_passes.operators.sizes import is_empty, is_fixed, larger, smaller

_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}
Widths = Sequence[tuple[Size, Size]]


@converts("Pad")
def _pad(node: Node) -> Result:
    rank, mode = len(node.shape(0)), node.attrs.get("mode", "constant")
    if mode not in _MODES:
        raise Error(f"the mode {mode!r} is unknown; use constant, reflect, edge or wrap")
    pads, axes = node.sizes(1, "pads", signed=True), node.values(3) or range(rank)
    if len(pads) != 2 * len(axes):
        raise Error(f"expected {2 * len(axes)} widths, not {pads}")
    widths: list[tuple[Size, Size]] = [(0, 0)] * rank
    for index, axis in enumerate(axes):
        widths[node.axis(axis)] = pads[index], pads[index + len(axes)]
    if node.is_known(2) and not is_symbolic(node.input(2)):
        return padded(node, node.tensor(0), widths, mode, node.value(2, 0, "value"))
    return _pad_at_run_time(node, node.tensor(0), widths, mode, node.scalar(2))


def padded(node: Node, data: Expr, widths: Widths, mode: str = "constant", value: float = 0) -> Expr:
    flat = [width for pair in widths for width in pair]
    if not is_fixed(*flat) or is_empty(sizes(data)) or (isinstance(value, int) and abs(value) >= 2**31):
        return _pad_at_run_time(node, data, widths, mode, relax.const(value, dtype(data)))
    if not any(flat):
        return data
    if mode != "constant" and min(flat) < 0 < max(flat):
        # ONNX crops first, whereas nn.pad reflects what it is about to crop.
        data = relax.op.nn.pad(data, [min(width, 0) for width in flat])
        flat = [max(width, 0) for width in flat]
    return relax.op.nn.pad(data, flat, _MODES[mode], float(value))


def _pad_at_run_time(node: Node, data: Expr, widths: Widths, mode: str, fill: Expr) -> Expr:
    shape = sizes(data)

    def source(position: Scalar, size: Size, before: Size, after: Size) -> Scalar:
        first = larger(-before, 0)
        kept, offset = larger(size - first + smaller(after, 0), 1), position - before - first
        if mode == "reflect":
            offset %= larger(2 * kept - 2, 1)
            return first + tirx.min(offset, 2 * kept - 2 - offset)
        return first + (clamped(offset, 0, kept - 1) if mode == "edge" else offset % kept)

    def element(at: Indices, tensor: te.Tensor, value: te.Tensor) -> Scalar:
        if is_empty(shape):
            return value()
        if mode != "constant":
            return tensor(*(source(i, size, *pair) for i, size, pair in zip(at, shape, widths, strict=True)))
        place = [i - before for i, (before, _) in zip(at, widths, strict=True)]
        axes = [axis for axis, pair in enumerate(widths) if not same_shape(pair, (0, 0))]
        is_kept = is_inside([place[axis] for axis in axes], [shape[axis] for axis in axes])
        return tirx.if_then_else(is_kept, tensor(*place), value())

    result = [size + before + after for size, (before, after) in zip(shape, widths, strict=True)]
    node.context.require_zero([smaller(size, 0) for size in result], "it crops more than there is")
    return compute(node.builder, "pad", result, element, data, fill)

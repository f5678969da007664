"""Pads. Those with fixed widths and a fixed value become `nn.pad`, which the passes merge and fold."""

from tvm import relax
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.frontends.onnx.converters.registry import Result, converts
from relax_passes.frontends.onnx.node import Node
from relax_passes.frontends.onnx.values import is_symbolic
from relax_passes.ir.compute import dtype, sizes
from relax_passes.ir.exprs import Size
from relax_passes.ir.sizes import is_empty, is_fixed, smaller
from relax_passes.operators.padding import Widths, pad, padded_shape

_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


@converts("Pad")
def _pad(node: Node) -> Result:
    rank = len(node.shape(0))
    mode = node.attrs.get("mode", "constant")
    if mode not in _MODES:
        raise Error(f"the mode {mode!r} is unknown; use constant, reflect, edge or wrap")
    pads = node.sizes(1, "pads", signed=True)
    axes = node.values(3) or range(rank)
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
    shortfalls = [smaller(size, 0) for size in padded_shape(sizes(data), widths)]
    node.context.require_zero(shortfalls, "it crops more than there is")
    return pad(node.builder, data, widths, _MODES[mode], fill, crops_first=True)

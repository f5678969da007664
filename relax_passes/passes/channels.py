"""Operands that hold one value for each channel, and are broadcast against a larger tensor."""

from collections.abc import Sequence

from tvm import relax
from tvm.ir import Expr

from relax_passes.ir.exprs import Size, is_one, same_shape
from relax_passes.ir.rewrite import Node, NoMatch


def known_shape(node: Node) -> list[Size]:
    if node.shape is None:
        raise NoMatch("an operand's shape is unknown")
    return node.shape


def varying_axes(operand: Node, ndim: int) -> list[int]:
    """The axes, of a tensor of rank `ndim`, along which `operand` is not broadcast."""
    shape = known_shape(operand)
    if len(shape) > ndim:
        raise NoMatch("a broadcast raises the rank")
    return [ndim - len(shape) + axis for axis, size in enumerate(shape) if not is_one(size)]


def reshaped(operand: Node, shape: Sequence[Size], place: Node) -> Expr:
    """`operand` in `shape`, without the reshape that exporters put before a broadcast."""
    node = operand
    while node.shape is None or not same_shape(node.shape, shape):
        if node.source.op not in ("reshape", "expand_dims") or not node.source.is_near(place):
            return relax.op.reshape(operand.expr, list(shape))
        node = node.source.operands[0]
    return node.expr


def along_axis(vector: Expr, axis: int, ndim: int) -> Expr:
    """A vector shaped so that it broadcasts along `axis` of a tensor of rank `ndim`."""
    trailing = ndim - 1 - axis
    return relax.op.expand_dims(vector, list(range(1, trailing + 1))) if trailing else vector

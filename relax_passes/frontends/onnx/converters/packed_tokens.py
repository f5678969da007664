"""ONNX Runtime's packing mode, in which the tokens of a batch lie end to end without their padding.

A tensor of offsets, [batch, position], lists the padded places of the real tokens, and then the others.
"""

from tvm import relax, te
from tvm.ir import Expr

from relax_passes.frontends.onnx.converters.registry import Result, convert_as, converts_microsoft
from relax_passes.frontends.onnx.node import Node
from relax_passes.ir.compute import (
    Indices,
    Scalar,
    clamped,
    compute,
    converted,
    emitted,
    int64,
    reshaped,
    sizes,
)
from relax_passes.ir.exprs import Size
from relax_passes.ir.run_time import sizes_from
from relax_passes.ir.sizes import larger, product
from relax_passes.operators.indexing import scatter_nd, slice_axis
from relax_passes.operators.scans import scan
from relax_passes.operators.sorting import argsort


def _places(node: Node, offsets: Expr, count: Size) -> Expr:
    every = product(sizes(offsets))
    node.context.require_zero([larger(count - every, 0)], "it has more tokens than offsets")
    flat = reshaped(node.builder, offsets, [every])
    places = compute(node.builder, "places", [count], lambda at, source: source(*at), flat)
    node.context.check_indices(places, [every], allows_negative=False)
    return places


def with_padding(node: Node, tokens: Expr, offsets: Expr) -> Expr:
    count, *rest = sizes(tokens)
    zeros = relax.op.zeros([product(sizes(offsets)), *rest], tokens.ty.dtype)
    places = reshaped(node.builder, _places(node, offsets, count), [count, 1])
    return reshaped(node.builder, scatter_nd(node.builder, zeros, places, tokens), [*sizes(offsets), *rest])


def _without_padding(node: Node, padded: Expr, offsets: Expr, count: Size) -> Expr:
    padded = emitted(node.builder, padded)
    flat = reshaped(node.builder, padded, [product(sizes(padded)[:2]), *sizes(padded)[2:]])
    return relax.op.take(flat, _places(node, offsets, count), 0, "wrap")


@converts_microsoft("RemovePadding")
def _remove_padding(node: Node) -> Result:
    builder, (batch, length, _) = node.builder, node.shape(0)
    node.check_indices(1, [length + 1], allows_negative=False)
    given = node.context.conformed(node.tensor(1), [batch])

    def shifted(at: Indices, counts: te.Tensor) -> Scalar:
        return counts(clamped(at[0] - 1, int64(0), batch - 1)) * (at[0] > 0).astype("int32")

    is_padding = compute(
        builder, "is_padding", [batch * length], lambda at, own: at[0] % length >= own(at[0] // length), given
    )
    offsets = reshaped(builder, converted(builder, argsort(builder, is_padding, 0), "int32"), [batch, length])
    starts = scan(builder, compute(builder, "counts", [batch + 1], shifted, given), 0)
    total = converted(builder, slice_axis(builder, starts, 0, batch, batch + 1), "int64")
    (count,) = sizes_from(builder, relax.op.maximum(total, relax.const(0, "int64")))
    longest = relax.op.max(given, keepdims=True)
    return [_without_padding(node, node.tensor(0), offsets, count), offsets, starts, longest]


@converts_microsoft("RestorePadding")
def _restore_padding(node: Node) -> Result:
    return with_padding(node, node.tensor(0), node.tensor(1))


@converts_microsoft("PackedAttention", "PackedMultiHeadAttention")
def _packed_attention(node: Node) -> Result:
    """The same operator on the padded batch, with each sequence's length as its key mask."""
    is_projected = node.op_type == "PackedMultiHeadAttention"
    first = 4 if is_projected else 3
    offsets = node.tensor(first)
    batch, _ = sizes(offsets)
    starts = node.context.conformed(node.tensor(first + 1), [batch + 1])
    lengths = compute(node.builder, "lengths", [batch], lambda at, own: own(at[0] + 1) - own(at[0]), starts)
    inputs = node.inputs[:first]
    for index in filter(node.has, range(3 if is_projected else 1)):
        inputs[index] = with_padding(node, node.tensor(index), offsets)
    inputs += [lengths, *([] if is_projected else [None]), node.input(first + 2)]
    padded = convert_as(f"com.microsoft.{node.op_type.removeprefix('Packed')}", node, inputs)[0]
    return _without_padding(node, padded, offsets, node.shape(0)[0])

"""ONNX Runtime's operators for the relative position biases of T5 and WavLM."""

import numpy as np
from tvm import relax, te, tirx

from relax_passes.errors import Error
from relax_passes.frontends.onnx.converters.attention import split_heads, swapped
from relax_passes.frontends.onnx.converters.packed_tokens import with_padding
from relax_passes.frontends.onnx.converters.products import matmul
from relax_passes.frontends.onnx.converters.registry import Result, converts_microsoft
from relax_passes.frontends.onnx.node import Node
from relax_passes.ir.compute import Indices, Scalar, clamped, compute, emitted, reshaped, sizes
from relax_passes.operators.indexing import slice_axis

_MAX_DISTANCE = 1 << 20


def _buckets(count: int, reach: int, is_bidirectional: bool) -> np.ndarray:
    """The bucket of each offset from `-reach` to `reach`. Far ones share buckets on a logarithmic scale."""
    offsets = np.arange(-reach, reach + 1)
    count //= 1 + is_bidirectional
    exact = count // 2
    if not 0 < exact < reach <= _MAX_DISTANCE:
        raise Error(f"max_distance must be above {exact} and at most {_MAX_DISTANCE}, not {reach}")
    distances = np.abs(offsets) if is_bidirectional else np.maximum(-offsets, 0)
    ratios = np.log(np.maximum(distances, 1).astype(np.float32) / exact) / np.float32(np.log(reach / exact))
    far = np.minimum(exact + (ratios * (count - exact)).astype(np.int64), count - 1)
    return np.where(distances < exact, distances, far) + count * (is_bidirectional & (offsets > 0))


@converts_microsoft("RelativePositionBias")
def _relative_position_bias(node: Node) -> Result:
    count, heads = node.shape(0)
    reach = node.attrs["max_distance"]
    buckets = node.context.tensor(_buckets(count, reach, bool(node.attrs.get("is_bidirectional"))))
    # The table's data is transposed, and its shape is not.
    by_offset = relax.op.take(reshaped(node.builder, node.tensor(0), [heads, count]), buckets, 1, "wrap")

    def element(at: Indices, table: te.Tensor) -> Scalar:
        return table(at[1], clamped(at[3] - at[2], tirx.const(-reach, "int64"), reach) + reach)

    shape = [1, heads, *node.sizes(1, specializing=False), *node.sizes(2, specializing=False)]
    return compute(node.builder, "position_bias", shape, element, by_offset)


@converts_microsoft("GatedRelativePositionBias")
def _gated_relative_position_bias(node: Node) -> Result:
    builder, count = node.builder, node.attrs["num_heads"]
    queries = with_padding(node, node.tensor(0), node.tensor(6)) if node.has(6) else node.tensor(0)
    heads = swapped(node, split_heads(node, queries + node.tensor(1), count))
    projected = emitted(builder, matmul(node, heads, node.tensor(3)) + node.tensor(4))
    batch, _, length, width = sizes(projected)
    halves = reshaped(builder, projected, [batch, count, length, 2, width // 2])
    gates = builder.emit(relax.op.sigmoid(relax.op.sum(halves, [4])))
    update, reset = (slice_axis(builder, gates, 3, i, i + 1) for i in (0, 1))
    one, two = (relax.const(value, node.dtype(0)) for value in (1, 2))
    bias = node.context.conformed(node.tensor(2), [1, count, length, length])
    return (update * (reset * node.tensor(5) - one) + two) * bias

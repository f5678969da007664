"""Weights of a few bits, with a scale for each block of neighbours."""

import math

import numpy as np
import onnx
from tvm import relax, te, tirx

from relax_passes.errors import Error
from relax_passes.frontends.onnx.converters.products import matmul
from relax_passes.frontends.onnx.converters.registry import Result, converts, converts_microsoft
from relax_passes.frontends.onnx.node import Node
from relax_passes.frontends.onnx.reference import evaluate
from relax_passes.frontends.onnx.values import check_size, checked_dtype
from relax_passes.ir.compute import Indices, Scalar, compute, converted, int64, is_inside
from relax_passes.ir.sizes import ceil_div, is_empty, replaced
from relax_passes.operators import gguf
from relax_passes.operators.grouped_weights import Grouping, dequantize_groups
from relax_passes.operators.indexing import wrapped

# The values of bitsandbytes' codes: its 4-bit floats, and its quantiles of the normal distribution.
_FP4 = [0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4]
_NF4 = [
    *(-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
]
_CODEBOOKS = {0: [*_FP4, *(-value for value in _FP4)], 1: _NF4}


def _unpacked(packed: np.ndarray, rows: int, bits: int) -> np.ndarray:
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return ((packed.reshape(rows, -1, 1) >> shifts) & (2**bits - 1)).reshape(rows, -1)


@converts_microsoft("MatMulNBits")
def _matmul_n_bits(node: Node) -> Result:
    node.refuse("weight_prepacked", inputs=[4])
    k_size, columns, block = (node.attrs[name] for name in ("K", "N", "block_size"))
    bits = node.attrs.get("bits", 4)
    blocks = ceil_div(k_size, block)
    if bits not in (2, 4, 8) or not node.is_known(1, 2, 3):
        raise Error("its weights must be constants of 2, 4 or 8 bits")
    packed, scales, zeros = (np.asarray(node.input(index)) for index in (1, 2, 3))
    if not node.has(3):
        zeros = np.full([columns, blocks], 2 ** (bits - 1))
    elif zeros.dtype == np.uint8:
        zeros = _unpacked(zeros, columns, bits)[:, :blocks]
    scales, zeros = (array.reshape(columns, blocks).astype(np.float32) for array in (scales, zeros))
    codes = np.ascontiguousarray(_unpacked(packed, columns, bits)[:, :k_size])
    operands = node.context.tensor(codes), node.context.tensor(np.stack([scales, -zeros * scales], -1))
    # A float16 product holds each group's whole range in a float16 number.
    is_too_wide = np.abs(scales).max(initial=0) * 2**bits > np.finfo(np.float16).max
    of = "float32" if is_too_wide else node.dtype(0)
    weights = converted(
        node.builder, dequantize_groups(node.builder, *operands, Grouping(1, bits, block)), of
    )
    product = matmul(node, converted(node.builder, node.tensor(0), of), relax.op.permute_dims(weights))
    result = converted(node.builder, product, node.dtype(0))
    return result + node.tensor(5) if node.has(5) else result


@converts_microsoft("MatMulBnb4")
def _matmul_bitsandbytes(node: Node) -> Result:
    depth, columns, block, kind = (node.attrs[name] for name in ("K", "N", "block_size", "quant_type"))
    if kind not in _CODEBOOKS or block < 1:
        raise Error(f"expected FP4 or NF4 in blocks, not quant_type {kind} with block_size {block}")
    is_transposed = node.attrs.get("transB", 1)

    def weight(at: Indices, packed: te.Tensor, scales: te.Tensor, codebook: te.Tensor) -> Scalar:
        place = at[1] * depth + at[0] if is_transposed else at[0] * depth + at[1]
        code = int64(packed(place // 2)) >> (1 - place % 2) * 4 & 15
        return (codebook(code) * scales(place // block).astype("float32")).astype(node.dtype(0))

    operands = (
        node.context.conformed(node.tensor(1), [ceil_div(depth * columns, 2)]),
        node.context.conformed(node.tensor(2), [ceil_div(depth * columns, block)]),
        node.context.tensor(np.array(_CODEBOOKS[kind], np.float32)),
    )
    shape = [depth, columns] if is_transposed else [columns, depth]
    return matmul(node, node.tensor(0), compute(node.builder, "dequantize", shape, weight, *operands))


def _code_bytes(array: np.ndarray) -> np.ndarray:
    """The codes as bytes. Those of 4 bits lie in pairs along the last axis, the first in the low half."""
    codes = array.view(np.uint8)
    if "4" not in array.dtype.name.partition("_")[0]:
        return codes
    codes = np.pad(codes & 15, [*[(0, 0)] * (codes.ndim - 1), (0, codes.shape[-1] % 2)])
    return codes[..., ::2] | codes[..., 1::2] << 4


@converts_microsoft("GatherBlockQuantized")
def _gather_block_quantized(node: Node) -> Result:
    """The table stays packed on the device. An index out of range gives zeros, as the operator defines."""
    if not node.is_known(0, 2, 3):
        raise Error("its table, scales and zero points must be constants")
    attrs, of, table = node.attrs, node.dtype(0), np.asarray(node.input(0))
    bits = attrs.get("bits", 4) if of == "uint8" else 8 if of.startswith("float8") else 4
    if bits not in (2, 4, 8):
        raise Error(f"its table must have 2, 4 or 8 bits, not {bits}")
    per_byte = 8 // bits
    shape = [*table.shape[:-1], table.shape[-1] * (per_byte if of == "uint8" else 1)]
    axis, blocked = node.axis(attrs.get("gather_axis", 0)), node.axis(attrs.get("quantize_axis", 1))
    block = attrs.get("block_size", 128) or shape[blocked]
    blocks = node.shape(2)
    wanted = replaced(shape, blocked, ceil_div(shape[blocked], block))
    if len(blocks) != len(shape) or any(n not in (1, m) for n, m in zip(blocks, wanted, strict=True)):
        raise Error(f"its scales have the shape {blocks}, not {wanted}")
    codebook = np.arange(2**bits, dtype=np.uint8).view(table.dtype).astype(np.float32)
    operands = [_code_bytes(table), node.input(1), node.input(2), codebook]
    if node.has(3):
        packed_blocks = [*blocks[:-1], ceil_div(blocks[-1], per_byte)]
        zeros = node.context.tensor(_code_bytes(np.asarray(node.input(3))))
        operands.append(node.context.conformed(zeros, packed_blocks))
    rank = len(node.shape(1))

    def element(
        at: Indices,
        codes: te.Tensor,
        indices: te.Tensor,
        scales: te.Tensor,
        values: te.Tensor,
        *zeros: te.Tensor,
    ) -> Scalar:
        def decoded(packed: te.Tensor, where: Indices) -> Scalar:
            byte = int64(packed(*where[:-1], where[-1] // per_byte))
            return values(byte >> where[-1] % per_byte * bits & 2**bits - 1)

        index = int64(indices(*at[axis : axis + rank]))
        place = [*at[:axis], wrapped(index, shape[axis]), *at[axis + rank :]]
        group = replaced(place, blocked, place[blocked] // block)
        group = [i if size > 1 else int64(0) for i, size in zip(group, blocks, strict=True)]
        zero = decoded(zeros[0], group) if zeros else float(2 ** (bits - 1) if of == "uint8" else 0)
        value = ((decoded(codes, place) - zero) * scales(*group).astype("float32")).astype(node.dtype(2))
        is_valid = is_inside([index + shape[axis]], [2 * shape[axis]])
        return tirx.Select(is_valid, value, tirx.const(0, node.dtype(2)))

    result = [*shape[:axis], *node.shape(1), *shape[axis + 1 :]]
    return compute(node.builder, "gather_blocks", result, element, *map(node.context.tensor, operands))


@converts("DequantizePacked")
def _dequantize_packed(node: Node) -> Result:
    name, shape, to = node.attrs["format"], node.attrs["shape"], checked_dtype(node.attrs["output_dtype"])
    check_size(shape, to, "its result")
    layout = gguf.FORMATS.get(name.removeprefix("gguf:")) if name.startswith("gguf:") else None
    if layout is None and node.is_known(0):
        # The other formats look values up in large grids, which ONNX's reference holds.
        proto = onnx.helper.make_node(node.op_type, [], ["weight"], **node.attrs)
        return evaluate(proto, node.inputs, node.opset)[0]
    if layout is None:
        raise Error(f"the format {name!r} is unknown, or supported only for a constant; make its input one")
    if not shape or shape[-1] % layout.elements:
        raise Error(f"the last size of {shape} must be a multiple of {layout.elements}")
    packed = node.context.conformed(node.tensor(0), [math.prod(shape) // layout.elements * layout.bytes])
    if is_empty(shape):
        return relax.op.zeros(shape, to)
    return converted(node.builder, gguf.dequantize(node.builder, packed, layout, shape), to)

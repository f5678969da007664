"""Fourier transforms, as direct sums, and mel filters."""

import numpy as np
import onnx
from tvm import te, tirx
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.frontends.onnx.converters.registry import Result, converts
from relax_passes.frontends.onnx.node import Node
from relax_passes.frontends.onnx.reference import evaluate
from relax_passes.ir.compute import (
    Indices,
    Scalar,
    compute,
    converted,
    dtype,
    reduce,
    sizes,
    wide_type,
    widened,
)
from relax_passes.ir.sizes import is_fixed, larger, replaced, smaller

_MAX_LENGTH = 1 << 16  # the time grows with the square of the length


def _transform(node: Node, data: Expr, axis: int, length: object, inverse: bool, one_sided: bool) -> Expr:
    """The DFT of `data` along `axis`. The last axis holds a real part, and perhaps an imaginary one."""
    if not isinstance(length, int) or not 0 < length <= _MAX_LENGTH:
        raise Error(f"the transform's length must be fixed and at most {_MAX_LENGTH}, not {length}")
    if not is_fixed(sizes(data)[-1]) or sizes(data)[-1] not in (1, 2):
        raise Error(
            f"its last axis must have a fixed size of 1 (real) or 2 (complex), not {sizes(data)[-1]}; "
            "fix it with `shapes`"
        )
    shape = sizes(data)
    half = length // 2 + 1
    is_real = inverse and one_sided
    angles = np.arange(length) * (2 if inverse else -2) * np.pi / length
    # Rounding makes the values at the quarter turns exact.
    roots = np.stack([np.cos(angles), np.sin(angles)], 1).round(15).astype(wide_type(dtype(data)))

    def term(at: Indices, taps: Indices, source: te.Tensor, table: te.Tensor) -> Scalar:
        place = replaced(at[:-1], axis, taps[0])
        part = at[-1]
        twiddle = at[axis] * taps[0] % length
        value = widened(source(*place, 0)) * table(twiddle, part)
        if shape[-1] == 2:
            value += (
                widened(source(*place, 1)) * table(twiddle, 1 - part) * (2 * part - 1).astype(dtype(value))
            )
        # Each frequency but the first and the middle one stands for its mirror image too.
        return tirx.Select(2 * taps[0] % length > 0, value * 2, value) if is_real else value

    result = [*replaced(shape[:-1], axis, half if one_sided and not inverse else length), 1 if is_real else 2]
    taps = [smaller(shape[axis], half if is_real else length)]
    sums = reduce(node.builder, "dft", result, taps, term, data, node.context.tensor(roots))
    if inverse:
        sums = compute(node.builder, "normalize", result, lambda at, total: total(*at) / length, sums)
    return converted(node.builder, sums, node.dtype(0))


@converts("DFT")
def _dft(node: Node) -> Result:
    axis = node.axis(node.value(2, -2, "axis"))
    inverse = node.attrs["inverse"]
    one_sided = node.attrs["onesided"]
    if inverse and not one_sided:
        # ONNX's test for it expects the rounding errors of one FFT library, so ours cannot be confirmed.
        raise Error(
            "the two-sided inverse is not supported; conjugate, transform forward and conjugate again"
        )
    size = node.shape(0)[axis]
    length = node.value(1, 2 * (size - 1) if inverse and one_sided else size)
    return _transform(node, node.tensor(0), axis, length, bool(inverse), bool(one_sided))


@converts("STFT")
def _stft(node: Node) -> Result:
    batch, samples, *parts = node.shape(0)
    step = node.value(1)
    if step < 1:
        raise Error(f"the step between frames must be at least 1, not {step}")
    length = node.value(3, node.shape(2)[0] if node.has(2) else samples)

    def element(at: Indices, signal: te.Tensor, *window: te.Tensor) -> Scalar:
        value = widened(signal(at[0], at[1] * step + at[2], *at[3:][: len(parts)]))
        return value * widened(window[0](at[2])) if window else value

    window = [node.context.conformed(node.tensor(2), [length])] if node.has(2) else []
    shape = [batch, larger((samples - length) // step + 1, 0), length, *(parts or [1])]
    frames = compute(node.builder, "frames", shape, element, node.tensor(0), *window)
    return _transform(node, frames, 2, length, False, bool(node.attrs["onesided"]))


@converts("MelWeightMatrix")
def _mel_weight_matrix(node: Node) -> Result:
    """Evaluate the matrix at import. It depends only on a few numbers, so it becomes a weight."""
    bins, length, *_ = (node.value(index) for index in range(5))
    if max(bins, 1) * max(length, 1) > _MAX_LENGTH * 256:
        raise Error(f"{bins} filters over {length} samples are too many")
    return evaluate(
        onnx.helper.make_node(node.op_type, [], ["matrix"], **node.attrs), node.inputs, node.opset
    )[0]

"""Fourier transforms and mel filters."""

import onnx
from tvm import te

from relax_passes.errors import Error
from relax_passes.frontends.onnx.converters.registry import Result, converts
from relax_passes.frontends.onnx.node import Node
from relax_passes.frontends.onnx.reference import evaluate
from relax_passes.ir.compute import Indices, Scalar, compute, converted, widened
from relax_passes.ir.exprs import Size
from relax_passes.ir.sizes import larger, smaller
from relax_passes.operators.fft import fft

_MAX_FILTER_ELEMENTS = 1 << 24


def _positive(node: Node, index: int, default: Size, subject: str) -> Size:
    (size,) = node.sizes(index) or [default]
    node.context.require_zero([smaller(size, 1) - 1], f"{subject} must be at least 1, not {size}")
    return size


@converts("DFT")
def _dft(node: Node) -> Result:
    axis = node.axis(node.value(2, -2, "axis"))
    if axis == len(node.shape(0)) - 1:
        raise Error("the last axis holds the real and imaginary parts; transform along another")
    inverse, one_sided = bool(node.attrs["inverse"]), bool(node.attrs["onesided"])
    size = node.shape(0)[axis]
    length = _positive(node, 1, 2 * (size - 1) if inverse and one_sided else size, "the transform's length")
    return fft(node.builder, node.tensor(0), axis, length, inverse, one_sided, normalization=int(inverse))


@converts("STFT")
def _stft(node: Node) -> Result:
    batch, samples, *parts = node.shape(0)
    step = _positive(node, 1, 0, "the step between frames")
    length = _positive(node, 3, node.shape(2)[0] if node.has(2) else samples, "a frame's length")

    def element(at: Indices, signal: te.Tensor, *window: te.Tensor) -> Scalar:
        value = widened(signal(at[0], at[1] * step + at[2], *at[3:][: len(parts)]))
        return value * widened(window[0](at[2])) if window else value

    window = [node.context.conformed(node.tensor(2), [length])] if node.has(2) else []
    shape = [batch, larger((samples - length) // step + 1, 0), length, *(parts or [1])]
    frames = compute(node.builder, "frames", shape, element, node.tensor(0), *window)
    spectra = fft(node.builder, frames, 2, length, one_sided=bool(node.attrs["onesided"]))
    return converted(node.builder, spectra, node.dtype(0))


@converts("MelWeightMatrix")
def _mel_weight_matrix(node: Node) -> Result:
    """Evaluate the matrix at import. It depends only on a few numbers, so it becomes a weight."""
    bins, length, *_ = (node.value(index) for index in range(5))
    if max(bins, 1) * max(length, 1) > _MAX_FILTER_ELEMENTS:
        raise Error(f"{bins} filters over {length} samples are too many")
    return evaluate(
        onnx.helper.make_node(node.op_type, [], ["matrix"], **node.attrs), node.inputs, node.opset
    )[0]

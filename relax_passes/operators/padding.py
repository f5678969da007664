"""Where a pad reads, and pads that `nn.pad` cannot hold because a width or the value is not fixed."""

from collections.abc import Sequence

from tvm import relax, te, tirx
from tvm.ir import Expr

from relax_passes.ir.compute import Indices, Scalar, clamped, compute, is_inside, sizes
from relax_passes.ir.exprs import Size, same_shape
from relax_passes.ir.sizes import is_empty, larger, smaller

# A (before, after) pair for each axis. A negative width crops.
Widths = Sequence[tuple[Size, Size]]


def continued(mode: str, position: Scalar, size: Size) -> Scalar:
    """The element of an axis that a mode of `nn.pad` puts at `position`, however far outside that is."""
    if mode == "replicate":
        return clamped(position, 0, size - 1)
    if mode == "circular":
        return position % size
    position %= larger(2 * size - 2, 1)
    return tirx.min(position, 2 * size - 2 - position)


def padded_shape(shape: Sequence[Size], widths: Widths) -> list[Size]:
    return [size + before + after for size, (before, after) in zip(shape, widths, strict=True)]


def pad(
    builder: relax.BlockBuilder, data: Expr, widths: Widths, mode: str, fill: Expr, crops_first: bool
) -> Expr:
    """Pad `data` with `fill`, a tensor of rank 0.

    With `crops_first`, no mode repeats what a negative width removes.
    """
    shape = sizes(data)

    def source(index: Scalar, size: Size, before: Size, after: Size) -> Scalar:
        first, cropped = (larger(-before, 0), smaller(after, 0)) if crops_first else (0, 0)
        return first + continued(mode, index - before - first, larger(size - first + cropped, 1))

    def element(at: Indices, tensor: te.Tensor, value: te.Tensor) -> Scalar:
        if is_empty(shape):
            return value()
        if mode != "constant":
            return tensor(*(source(i, size, *pair) for i, size, pair in zip(at, shape, widths, strict=True)))
        place = [i - before for i, (before, _) in zip(at, widths, strict=True)]
        axes = [axis for axis, pair in enumerate(widths) if not same_shape(pair, (0, 0))]
        is_kept = is_inside([place[axis] for axis in axes], [shape[axis] for axis in axes])
        return tirx.if_then_else(is_kept, tensor(*place), value())

    return compute(builder, "pad", padded_shape(shape, widths), element, data, fill)

"""`nn.pad` as one load at a computed index. It equals `numpy.pad`, and PyTorch where a width is negative."""

from tvm import relax, te, tirx
from tvm.ir import Call, Expr

from relax_passes.errors import Error
from relax_passes.ir.compute import int64
from relax_passes.ir.exprs import Size, shape_of
from relax_passes.ir.sizes import simplified
from relax_passes.operators.padding import continued, padded_shape
from relax_passes.passes.padding import Pad


def pad(builder: relax.BlockBuilder, call: Call) -> Expr:
    spec = Pad.of(call)
    for axis, size in enumerate(shape_of(call.args[0].ty) or []):
        _check_axis(spec, axis, size)
    return builder.call_te(lambda data: _pad(data, spec), call.args[0], primfunc_name_hint=f"pad_{spec.mode}")


def _check_axis(spec: Pad, axis: int, size: Size) -> None:
    if not isinstance(size, int):
        return
    before, after = spec.widths[axis]
    kept = size + min(before, 0) + min(after, 0)
    sources = kept if spec.mode == "circular" else size
    if size + before + after < 0 or (spec.mode != "constant" and max(before, after) > 0 and sources <= 0):
        raise Error(
            f"nn.pad in mode {spec.mode} cannot pad axis {axis}, of size {size}, by ({before}, {after}): "
            "nothing is left of it. Use smaller negative widths, or a tensor that is not empty."
        )


def _pad(data: te.Tensor, spec: Pad) -> te.Tensor:
    def element(*indices: Expr) -> Expr:
        axes = list(zip(indices, data.shape, spec.widths, strict=True))
        if spec.mode != "constant":
            return data(*(_source(spec.mode, index, size, *widths) for index, size, widths in axes))
        inside = [index >= before for index, _, (before, _) in axes if before > 0]
        inside += [index < size + before for index, size, (before, after) in axes if after > 0]
        value = data(*(index - before for index, _, (before, _) in axes))
        if not inside:
            return value
        fill = spec.value if "float" in str(data.dtype) else int(spec.value)
        return tirx.if_then_else(tirx.all(*inside), value, tirx.const(fill, data.dtype))

    shape = padded_shape(data.shape, spec.widths)
    return te.compute([int64(simplified(size)) for size in shape], element, name="pad")


def _source(mode: str, index: Expr, size: Expr, before: int, after: int) -> Expr:
    """Where along one axis an element of the result comes from."""
    position = index - before
    if before <= 0 and after <= 0:
        return position
    if mode == "circular":
        # PyTorch crops first, and wraps around what is left.
        first = max(-before, 0)
        return continued(mode, position - first, size - first + min(after, 0)) + first
    if mode == "reflect" and isinstance(size, tirx.IntImm) and max(before, after) < size.value:
        # One reflection is enough, which saves a division.
        position = tirx.max(position, -position)
        return tirx.min(position, 2 * (size - 1) - position)
    return continued(mode, position, size)

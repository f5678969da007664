"""Broadcasting between symbolic sizes, any of which may turn out to be 1.

The usual import assumes that such sizes are equal, which keeps indices simple. The loose import does not.
"""

from collections.abc import Sequence

import tvm_ffi
from tvm import te, tirx
from tvm.ir import Expr

from relax_passes.frontends.onnx.context import Context, limit_between
from relax_passes.ir.compute import Indices, Scalar, compute, int64, sizes
from relax_passes.ir.exprs import Size, is_one, same_size
from relax_passes.ir.sizes import aligned, broadcast, is_always, is_fixed, simplified


def common_shape(context: Context, *shapes: Sequence[Size]) -> list[Size]:
    """The shape to which these broadcast."""
    common = broadcast(*shapes)
    if not context.is_loose:
        return common
    return [
        size if is_fixed(size) else _first_not_one(context, [s[axis] for s in shapes if len(s) >= -axis])
        for axis, size in enumerate(common, -len(common))
    ]


def stretched(context: Context, tensor: Expr, target: Sequence[Size]) -> Expr:
    """`tensor` with the sizes of `target` on each axis that is not fixed at 1, counted from the end."""
    own = sizes(tensor)
    shape = aligned(own, target)
    if not context.is_loose:
        assume_equal(context, own, shape)
        return context.conformed(tensor, shape)
    is_unsure = [not is_fixed(a) and _may_broadcast(a, b) for a, b in zip(own, shape, strict=True)]
    if not any(is_unsure):
        return context.conformed(tensor, shape)
    for axis, (a, b, unsure) in enumerate(zip(own, shape, is_unsure, strict=True), -len(own)):
        fits = int64(a).equal(int64(b))
        complaint = f"its operands do not broadcast along axis {axis}"
        context.require(tirx.any(fits, int64(a).equal(1)) if unsure else fits, complaint)

    def element(at: Indices, source: te.Tensor) -> Scalar:
        axes = zip(at, own, is_unsure, strict=True)
        return source(*(tirx.min(index, size - 1) if unsure else index for index, size, unsure in axes))

    return compute(context.builder, "broadcast_to", shape, element, tensor)


def assume_equal(context: Context, own: Sequence[Size], shape: Sequence[Size]) -> None:
    """Assume that no symbolic size broadcasts. Sizes that could not either are refused outright."""
    for a, b in zip(own, shape, strict=True):
        if _may_broadcast(a, b):
            left, right = int64(a), int64(b)
            complaint = f"an operand has the shape {list(own)}, where {list(shape)} is needed"
            context.require(tirx.any(left.equal(right), left.equal(1), right.equal(1)), complaint)
            context.assume(left.equal(right), a, b)


def _may_broadcast(a: Size, b: Size) -> bool:
    """Whether the sizes may differ while one that is symbolic is 1."""
    if is_one(a) or is_one(b) or is_fixed(a, b) or same_size(a, b):
        return False
    # A size that is cut to a table's length differs from the whole only where both pass 1.
    if (cut := limit_between(a, b)) and is_always(cut[1] > 1):
        return False
    return not (is_always(a > 1) and is_always(b > 1))


def _first_not_one(context: Context, candidates: Sequence[Size]) -> Size:
    """The broadcast size. It is always built from the same parts, so it does not grow from node to node."""
    known = context.broadcast_sizes
    parts: list[Size] = []
    for size in candidates:
        for part in [] if is_one(size) else known.get(tvm_ffi.StructuralKey(size), [size]):
            if not any(same_size(part, other) for other in parts):
                parts.append(part)
    parts.sort(key=lambda part: (len(str(part)), str(part)))
    choices: list[Size] = []
    for part in parts:
        if all(_may_broadcast(part, other) for other in choices):
            choices.append(part)
    result = choices[-1]
    for part in reversed(choices[:-1]):
        result = simplified(tirx.Select(int64(part).equal(1), int64(result), int64(part)))
    if not is_fixed(result):
        known[tvm_ffi.StructuralKey(result)] = choices
    return result

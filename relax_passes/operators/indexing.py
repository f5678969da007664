"""Slices, gathers and scatters. An index out of range wraps when read, and is dropped when written."""

from collections.abc import Callable, Sequence
from typing import Any

from tvm import relax, te, tirx
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.ir.compute import (
    COMBINE,
    Indices,
    Scalar,
    checked_axis,
    compute,
    converted,
    dtype,
    emitted,
    int64,
    is_inside,
    sizes,
)
from relax_passes.ir.exprs import Size, is_one, same_size
from relax_passes.ir.multi_dispatch import emit_multi_dispatch
from relax_passes.ir.sizes import (
    ceil_div,
    is_always,
    is_empty,
    is_fixed,
    larger,
    product,
    replaced,
    simplified,
    smaller,
    without,
)
from relax_passes.ir.statements import assign, for_each, let, repeat, unravel, when

_UNBOUNDED = 2**31 - 1  # exporters write this, or more, for "to the end"
_UPDATES_PER_DISPATCH = 16384  # within the loop limit of every driver
_MAX_ORDERED_WRITES = 1024
_REDUCTIONS: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "none": lambda _old, new: new,
    "add": COMBINE["sum"],
    "mul": COMBINE["prod"],
    "max": COMBINE["max"],
    "min": COMBINE["min"],
    # Relax's meaning: each update in turn is averaged with what is there.
    "mean": lambda old, new: tirx.div(old + new, tirx.const(2, dtype(old))),
}


def slice_axis(
    builder: relax.BlockBuilder, data: Expr, axis: int, start: Size, end: Size, step: int = 1
) -> Expr:
    """`data[start:end:step]` along one axis."""
    data = emitted(builder, data)
    shape = sizes(data)
    size = shape[checked_axis(axis, len(shape))]
    if step == 0:
        raise Error("a slice's step is 0")
    first, last = (slice_bound(bound, size, 0 if step > 0 else -1) for bound in (start, end))
    count = larger(ceil_div(last - first if step > 0 else first - last, abs(step)), 0)
    if step == 1 and same_size(count, size):
        return data
    if step > 0 and is_fixed(first, last) and count > 0:
        step = min(step, last - first)
        return builder.emit(
            relax.op.strided_slice(data, [axis], [first], [last], [step], assume_inbound=True)
        )
    step = max(min(step, _UNBOUNDED), -_UNBOUNDED)

    def element(at: Indices, source: te.Tensor) -> Scalar:
        return source(*replaced(at, axis, first + at[axis] * step))

    return compute(builder, "strided_slice", replaced(shape, axis, count), element, data)


def slice_bound(position: Size, size: Size, lowest: int = 0) -> Size:
    """A slice's start or end, counted from the front and within the axis."""
    if is_fixed(position) and abs(position) >= _UNBOUNDED:
        return simplified(size + lowest) if position > 0 else lowest
    from_front = smaller(position, size + lowest)
    from_back = larger(size + position, lowest)
    if is_always(position >= 0):
        return from_front
    if is_always(position < 0):
        return from_back
    return simplified(tirx.Select(position < 0, int64(from_back), int64(from_front)))


def wrapped(position: Scalar, size: Size) -> Scalar:
    return tirx.floormod(int64(position), int64(larger(size, 1)))


def _from_front(position: Scalar, size: Size) -> Scalar:
    position = int64(position)
    return tirx.Select(position < 0, position + size, position)


def gather_elements(builder: relax.BlockBuilder, data: Expr, indices: Expr, axis: int) -> Expr:
    data, indices = emitted(builder, data), emitted(builder, indices)
    _check_elements(sizes(data), sizes(indices), axis)

    def element(at: Indices, source: te.Tensor, positions: te.Tensor) -> Scalar:
        return source(*replaced(at, axis, wrapped(positions(*at), sizes(data)[axis])))

    return compute(builder, "gather_elements", sizes(indices), element, data, indices)


def _check_elements(shape: Sequence[Size], own: Sequence[Size], axis: int) -> None:
    checked_axis(axis, len(shape))
    pairs = zip(without(own, axis), without(shape, axis), strict=True)
    if len(own) != len(shape) or any(is_always(size > limit) for size, limit in pairs):
        raise Error(f"indices of shape {own} do not fit data of shape {shape}")


def _index_length(shape: Sequence[Size], indices: Expr) -> int:
    length = sizes(indices)[-1]
    if not isinstance(length, int) or length > len(shape):
        raise Error(f"the last size of the indices must be fixed and at most {len(shape)}, not {length}")
    return length


def gather_nd(builder: relax.BlockBuilder, data: Expr, indices: Expr, batch_dims: int = 0) -> Expr:
    data, indices = emitted(builder, data), emitted(builder, indices)
    outer, shape = sizes(indices)[:-1], sizes(data)[batch_dims:]
    length = _index_length(shape, indices)

    def element(at: Indices, source: te.Tensor, positions: te.Tensor) -> Scalar:
        place = [wrapped(positions(*at[: len(outer)], axis), shape[axis]) for axis in range(length)]
        batch = [0 if is_one(size) else i for i, size in zip(at, sizes(data)[:batch_dims], strict=False)]
        return source(*batch, *place, *at[len(outer) :])

    return compute(builder, "gather_nd", [*outer, *shape[length:]], element, data, indices)


def scatter_elements(
    builder: relax.BlockBuilder, data: Expr, indices: Expr, updates: Expr, axis: int, reduction: str = "none"
) -> Expr:
    data, indices, updates = (emitted(builder, tensor) for tensor in (data, indices, updates))
    _check_elements(sizes(data), sizes(indices), axis)
    axis %= len(sizes(data))

    def locate(line: Indices, step: Scalar, positions: Any, result: Any) -> tuple[Indices, Indices]:
        at = [*line[:axis], step, *line[axis:]]
        return at, replaced(at, axis, _from_front(positions[tuple(at)], result.shape[axis]))

    def split(positions: Any, _updates: Any) -> tuple[Sequence[Size], Size]:
        return without(positions.shape, axis), positions.shape[axis]

    return _scatter(builder, "scatter_elements", [data, indices, updates], reduction, split, locate)


def scatter_nd(
    builder: relax.BlockBuilder, data: Expr, indices: Expr, updates: Expr, reduction: str = "none"
) -> Expr:
    data, indices, updates = (emitted(builder, tensor) for tensor in (data, indices, updates))
    length = _index_length(sizes(data), indices)
    rank = len(sizes(indices)) - 1
    wanted = [*sizes(indices)[:-1], *sizes(data)[length:]]
    given = sizes(updates)
    if len(wanted) != len(given) or any(
        is_fixed(a, b) and a != b for a, b in zip(wanted, given, strict=True)
    ):
        raise Error(f"the updates have the shape {given}, not {wanted}")

    def locate(line: Indices, step: Scalar, positions: Any, result: Any) -> tuple[Indices, Indices]:
        at = unravel(step, list(positions.shape)[:-1])
        place = [_from_front(positions[(*at, axis)], result.shape[axis]) for axis in range(length)]
        return [*at, *line], [*place, *line]

    def split(positions: Any, values: Any) -> tuple[Sequence[Size], Size]:
        return list(values.shape)[rank:], product(list(positions.shape)[:-1])

    return _scatter(builder, "scatter_nd", [data, indices, updates], reduction, split, locate)


def _scatter(
    builder: relax.BlockBuilder,
    name: str,
    operands: list[Expr],
    reduction: str,
    split: Callable[..., tuple[Sequence[Size], Size]],
    locate: Callable[..., tuple[Indices, Indices]],
) -> Expr:
    """Emit a scatter. `split` divides the updates into lines, which never collide, and steps, which may.

    A thread takes the steps of its line in order. Many plain writes are made all at once instead, as
    neither ONNX nor PyTorch says which of two writes to one place wins.
    """
    if reduction not in _REDUCTIONS:
        raise Error(f"the reduction {reduction!r} is unknown; use one of {', '.join(_REDUCTIONS)}")
    if is_empty(sizes(operands[0])) or is_empty(sizes(operands[2])):
        return operands[0]
    if dtype(operands[0]) == "bool" and reduction != "none":
        # TVM has no arithmetic on bools.
        data, indices, updates = operands
        numbers = [converted(builder, data, "int32"), indices, converted(builder, updates, "int32")]
        return converted(builder, _scatter(builder, name, numbers, reduction, split, locate), "bool")

    def body(data: Any, indices: Any, updates: Any, result: Any) -> None:
        def apply(line: Indices, step: Scalar) -> None:
            source, place = locate(line, step, indices, result)
            place = [let(int64(position)) for position in place]
            with when(is_inside(place, result.shape)):
                value = _REDUCTIONS[reduction](result[tuple(place)], updates[tuple(source)])
                assign(result, place, value.astype(dtype(operands[0])))

        with for_each(result.shape) as at:
            assign(result, at, data[tuple(at)])
        lines, steps = split(indices, updates)
        if reduction == "none" and not is_always(steps <= _MAX_ORDERED_WRITES):
            with for_each([steps, *lines]) as (step, *line):
                apply(line, step)
            return
        with repeat(ceil_div(steps, _UPDATES_PER_DISPATCH)) as part, for_each(lines) as line:
            first = part * _UPDATES_PER_DISPATCH
            with repeat(smaller(steps, _UPDATES_PER_DISPATCH)) as step, when(first + step < steps):
                apply(line, first + step)

    return emit_multi_dispatch(builder, name, body, operands, [operands[0].ty])

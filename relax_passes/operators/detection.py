"""Non-maximum suppression, and pooling from regions of an image."""

from collections.abc import Sequence
from typing import Any

from tvm import relax, te, tirx
from tvm.ir import Expr

from relax_passes.ir.compute import (
    Indices,
    Scalar,
    clamped,
    compute,
    dtype,
    elementwise,
    emitted,
    identity,
    int64,
    sizes,
    wide_type,
    widened,
)
from relax_passes.ir.multi_dispatch import emit_multi_dispatch
from relax_passes.ir.sizes import ceil_div, is_empty
from relax_passes.ir.statements import assign, for_each, let, repeat, variable, when
from relax_passes.operators.scans import scan
from relax_passes.operators.selection import nonzero
from relax_passes.operators.sorting import top_k

_BLOCK = 64
# Keeps a huge region's loops short. Each sample of so large a bin would lie far outside any image.
_MAX_SAMPLES = 128


def non_max_suppression(
    builder: relax.BlockBuilder,
    boxes: Expr,
    scores: Expr,
    limit: Expr,
    overlap_threshold: Expr,
    score_threshold: Expr | None,
    is_centered: bool = False,
) -> Expr:
    """The selected rows of (image, class, box), for boxes [image, box, 4] and scores [image, class, box].

    The limit for each class and the thresholds are scalar tensors.
    """
    scores = emitted(builder, scores)
    if is_empty(sizes(scores)):
        return builder.emit(relax.op.zeros([0, 3], "int64"))
    ordered, order = top_k(builder, scores, sizes(scores)[2], 2)
    if score_threshold is None:
        candidates = builder.emit(relax.op.ones(sizes(scores), "int32"))
    else:
        candidates = elementwise(
            builder, "passes", lambda a, b: (a > b).astype("int32"), ordered, score_threshold
        )

    def body(corners: Any, ranking: Any, initial: Any, threshold: Any, alive: Any) -> None:
        images, classes, count = alive.shape

        def box(image: Scalar, kind: Scalar, rank: Scalar) -> list[Scalar]:
            number = let(ranking[image, kind, rank])
            return _extents([let(widened(corners[image, number, i])) for i in range(4)], is_centered)

        def suppress(image: Scalar, kind: Scalar, rank: Scalar, first: Scalar, rivals: Scalar) -> None:
            with when(tirx.all(rank < count)), when(alive[image, kind, rank] > 0):
                own = box(image, kind, rank)
                with repeat(rivals) as rival, when(alive[image, kind, first + rival] > 0):
                    overlap = _overlap(own, box(image, kind, first + rival))
                    with when(tirx.all(overlap > 0, overlap > threshold[()])):
                        assign(alive, [image, kind, rank], tirx.const(0, "int32"))

        with for_each(alive.shape) as at:
            assign(alive, at, initial[tuple(at)])
        # One thread resolves a block of the best remaining boxes. Then all later boxes are compared with its
        # survivors.
        with repeat(ceil_div(count, _BLOCK)) as block:
            first = block * _BLOCK
            with for_each([images, classes]) as (image, kind), repeat(_BLOCK) as offset:
                suppress(image, kind, first + offset, first, offset)
            with for_each(alive.shape) as (image, kind, rank), when(rank >= first + _BLOCK):
                suppress(image, kind, rank, first, _BLOCK)

    def is_selected(flag: Scalar, place: Scalar, most: Scalar) -> Scalar:
        return tirx.all(flag > 0, int64(place) <= int64(most))

    def row(at: Indices, places: te.Tensor, ranking: te.Tensor) -> Scalar:
        number = ranking(*(places(axis, at[0]) for axis in range(3)))
        return tirx.Select(at[1] < 2, places(at[1], at[0]), number)

    operands = [emitted(builder, boxes), order, candidates, emitted(builder, overlap_threshold)]
    alive = emit_multi_dispatch(builder, "non_max_suppression", body, operands, [candidates.ty])
    places = nonzero(
        builder, elementwise(builder, "select", is_selected, alive, scan(builder, alive, 2), limit)
    )
    return compute(builder, "selected_boxes", [sizes(places)[1], 3], row, places, order)


def _extents(box: Sequence[Scalar], is_centered: bool) -> list[Scalar]:
    """A box's two low edges, and then its two high ones."""
    if is_centered:
        return [box[axis] + box[axis + 2] * half for half in (-0.5, 0.5) for axis in (0, 1)]
    return [pick(box[axis], box[axis + 2]) for pick in (tirx.min, tirx.max) for axis in (0, 1)]


def _overlap(a: Sequence[Scalar], b: Sequence[Scalar]) -> Scalar:
    """Intersection over union."""
    zero = tirx.const(0, dtype(a[0]))
    height, width = (tirx.max(tirx.min(a[i + 2], b[i + 2]) - tirx.max(a[i], b[i]), zero) for i in (0, 1))
    first, second = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    shared = let(height * width)
    return let(shared / (first + second - shared))


def roi_align(
    builder: relax.BlockBuilder,
    data: Expr,
    regions: Expr,
    images: Expr,
    bins: Sequence[int],
    scale: float = 1.0,
    samples: int = 0,
    is_half_pixel: bool = True,
    takes_maximum: bool = False,
) -> Expr:
    """RoIAlign over regions that are rows of (x1, y1, x2, y2).

    Without `samples`, a bin has about one for each pixel.
    """
    data, regions, images = (emitted(builder, tensor) for tensor in (data, regions, images))
    real = wide_type(dtype(data))
    zero, one = tirx.const(0, real), tirx.const(1, real)

    def neighbours(position: Scalar, size: Scalar) -> list[tuple[Scalar, Scalar]]:
        is_near = tirx.all(position >= -1, position <= size.astype(real))
        inside = let(clamped(position, zero, (size - 1).astype(real)))
        low, part = let(int64(inside.astype("int32"))), let(inside - tirx.floor(inside))
        pairs = [(low, 1 - part), (tirx.min(low + 1, size - 1), part)]
        return [(at, tirx.Select(is_near, weight, zero)) for at, weight in pairs]

    def body(source: Any, boxes: Any, owners: Any, result: Any) -> None:
        with for_each(result.shape) as (region, channel, *cell):
            image = let(int64(owners[region]) % source.shape[0])
            starts = []
            strides = []
            counts = []
            for axis in (0, 1):
                low, high = (
                    boxes[region, i - axis].astype(real) * scale - 0.5 * is_half_pixel for i in (1, 3)
                )
                size = let((high - low if is_half_pixel else tirx.max(high - low, one)) / bins[axis])
                count = (
                    samples * one if samples > 0 else let(clamped(tirx.ceil(size), zero, _MAX_SAMPLES * one))
                )
                starts.append(let(low + cell[axis].astype(real) * size))
                strides.append(let(size / count))
                counts.append(int64(count.astype("int32")))
            total = variable(identity("max", real) if takes_maximum else zero)
            with repeat(counts[0]) as row, repeat(counts[1]) as column:
                ys, xs = (
                    neighbours(
                        starts[axis] + (step.astype(real) + 0.5) * strides[axis], source.shape[2 + axis]
                    )
                    for axis, step in enumerate((row, column))
                )
                for term in (source[image, channel, y, x].astype(real) * a * b for y, a in ys for x, b in xs):
                    assign(total, [0], tirx.max(total[0], term) if takes_maximum else total[0] + term)
            taken = counts[0] * counts[1]
            value = tirx.Select(taken > 0, total[0] if takes_maximum else total[0] / taken.astype(real), zero)
            assign(result, [region, channel, *cell], value.astype(dtype(data)))

    result_type = relax.TensorType([sizes(regions)[0], sizes(data)[1], *bins], dtype(data))
    return emit_multi_dispatch(builder, "roi_align", body, [data, regions, images], [result_type])

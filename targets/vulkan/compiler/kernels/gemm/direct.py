"""The main loop without shared memory tiles: threads read their operands from device memory.

It serves GEMV, where each weight is used once, and devices whose shared memory is no faster than their cache.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tvm import tirx

from targets.vulkan.compiler.kernels.gemm.loaders import BlockSource
from targets.vulkan.compiler.kernels.gemm.mma import ThreadMma
from targets.vulkan.compiler.kernels.gemm.problem import GemmShape, KAxis, Matrix, TilePlace
from targets.vulkan.compiler.kernels.quantized import QuantizedWeight, one_plus_fraction
from targets.vulkan.compiler.kernels.tir import Expr, allocate, assign, ceil_div, fill, let, serial, unrolled


def direct_loop(
    shape: GemmShape,
    types: tuple[str, str],
    a: Matrix,
    products: Sequence[tuple[Matrix, ThreadMma]],
    place: TilePlace,
) -> None:
    """Emit the main loop, which multiplies A by each of several Bs of one layout, into an MMA of its own.

    Workers along K take neighbouring blocks, so that together they read whole cache lines.
    """
    batch, first_m, first_n, part, parts = place
    first_b, first_mma = products[0]
    workers_k = first_mma.config.workers_k
    axis = KAxis.of(shape.channels, shape.taps, first_mma.k_share, a.layout, first_b.layout)
    sharers = workers_k * parts
    # If each filter tap is a whole number of K iterations, the taps get an outer loop, which hoists their
    # bounds checks.
    is_even = isinstance(sharers, int) and axis.blocks_per_tap and axis.blocks_per_tap % sharers == 0
    taps = shape.taps if is_even else 1
    steps = ceil_div(axis.blocks // taps, sharers)
    with serial(taps) as tap, serial(steps) as step:
        block = (part * steps + step) * workers_k + first_mma.worker_k

        def source(matrix: Matrix, row_of: Callable[[Expr], Expr]) -> BlockSource:
            if taps > 1:
                return replace(axis, taps=1).source(matrix.at_tap(tap), batch, block, row_of)
            return axis.source(matrix, batch, block, row_of)

        # Rows past the end repeat the last one, and are never stored.
        rows = source(a, lambda row: tirx.min(first_m + row, shape.m - 1))
        for b, mma in products:
            _multiply(mma, rows, source(b, lambda column: first_n + column), types, axis.granule)


def _multiply(mma: ThreadMma, a: BlockSource, b: BlockSource, types: tuple[str, str], granule: int) -> None:
    weight = b.operand.quantized
    if weight and mma.config.workers_k > 1 and mma.dtype == "float32":
        _multiply_by_codes(mma, a, b, weight, min(granule, weight.grouping.size))
    elif mma.k_step > 1:
        count = mma.k_share // mma.k_step
        mma.multiply_outer(lambda m, k: a.word(m, k, types[0]), lambda n, k: b.word(n, k, types[1]), count)
    else:
        mma.multiply_outer(
            lambda m, k: a.element(m, k).astype(mma.dtype),
            lambda n, k: b.element(n, k).astype(mma.dtype),
            mma.k_share,
        )


def _multiply_by_codes(
    mma: ThreadMma, a: BlockSource, b: BlockSource, weight: QuantizedWeight, codes_per_scale: int
) -> None:
    """Multiply by the quantized codes, applying a group's scale and offset once per `codes_per_scale` codes.

    With v = 1 + code / 2^bits, which needs no conversion:  Σ (s (v - 1) + o) x  =  s (Σ v x - Σ x) + o Σ x.
    """
    grouping = weight.grouping
    cells = [mma.vectors, mma.config.width, mma.rows]
    with unrolled(mma.k_share // codes_per_scale) as group:
        input_sums = allocate("input_sums", [mma.rows], "float32")
        products = allocate("products", cells, "float32")
        inputs = allocate("inputs", [mma.rows], "float32")
        fill(input_sums, 0)
        fill(products, 0)
        with unrolled(codes_per_scale) as step:
            k = group * codes_per_scale + step
            with unrolled(mma.rows) as i:
                assign(inputs, [i], a.element(mma.row(i), k).astype("float32"))
                assign(input_sums, [i], input_sums[i] + inputs[i])
            with unrolled(*cells[:2]) as (j, lane):
                value = let(one_plus_fraction(grouping, k, b.read(weight.words, mma.column(j) + lane, k)))
                with unrolled(mma.rows) as i:
                    assign(products, [j, lane, i], products[j, lane, i] + value * inputs[i])
        with unrolled(*cells) as (j, lane, i):
            scale, offset = (
                b.read(part, mma.column(j) + lane, group * codes_per_scale).astype("float32")
                for part in (weight.scales, weight.offsets)
            )
            mma.add(i, j, lane, scale * grouping.full_scale, products[j, lane, i] - input_sums[i])
            mma.add(i, j, lane, offset, input_sums[i])

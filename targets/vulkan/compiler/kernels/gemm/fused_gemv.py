"""A GEMV with the neighbours that elementwise fusion cannot reach: an RMS norm before, and a gate after.

The norm's factor is one number, so it scales the accumulators and the main loop need not wait for it. A gate
combines several slices of the result, so each thread accumulates the same columns of every slice.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tvm import tirx

from relax_passes.ir.statements import variable
from targets.vulkan.compiler.kernels.gemm.config import GemmConfig
from targets.vulkan.compiler.kernels.gemm.direct import direct_loop
from targets.vulkan.compiler.kernels.gemm.epilogue import each_vector, share_along_k, summed_shares
from targets.vulkan.compiler.kernels.gemm.mma import ThreadMma
from targets.vulkan.compiler.kernels.gemm.problem import GemmShape, Matrix, TilePlace
from targets.vulkan.compiler.kernels.gemm.tiles import Tile, shared_memory
from targets.vulkan.compiler.kernels.tir import (
    LANES,
    Buffer,
    Expr,
    allocate,
    assign,
    barrier,
    ceil_div,
    combined_by_shuffles,
    fill,
    launch,
    let,
    round_up,
    serial,
    unrolled,
    when,
)

# A vector's value in each lane.
Lanes = Callable[[Expr], Expr]
_FLOAT = "float32"


@dataclass(frozen=True)
class RowNorm:
    """The RMS norm's input, as its element at k or 0 past the end. A already includes the norm's scale."""

    element: Callable[[Expr], Expr]
    epsilon: float


@dataclass(frozen=True)
class FusedGemv:
    # N is the width of one slice.
    shape: GemmShape
    a: Matrix
    slices: Sequence[Matrix]
    norm: RowNorm | None
    # It takes the first column of a vector, the vector in each slice, and its width.
    store: Callable[[Expr, Sequence[Lanes], int], None]


def emit_fused_gemv(problem: FusedGemv, config: GemmConfig) -> None:
    columns = round_up(problem.shape.n, LANES)
    with launch([ceil_div(columns, config.block_n)], config.threads) as ((group,), thread):
        first = group * config.block_n
        mmas = [ThreadMma(config, (_FLOAT, _FLOAT), _FLOAT, thread) for _ in problem.slices]
        for mma in mmas:
            mma.clear()
        products = list(zip(problem.slices, mmas, strict=True))
        direct_loop(problem.shape, (_FLOAT, _FLOAT), problem.a, products, TilePlace(0, 0, first, 0, 1))

        def store(squares: Expr, column: Expr, vectors: Sequence[Lanes], width: int) -> None:
            if problem.norm:
                factor = let(tirx.rsqrt(squares / problem.shape.channels + problem.norm.epsilon))
                vectors = [partial(_scaled, vector, factor) for vector in vectors]
            with when((first + column) // LANES < columns // LANES):
                problem.store(first + column, vectors, width)

        if config.workers_k > 1:
            _drain_across_k(problem, mmas, store)
            return
        squares = _sum_of_squares(problem, 0, 1) if problem.norm else None
        with unrolled(mmas[0].vectors) as j:
            store(squares, mmas[0].column(j), [partial(_accumulated, mma, j) for mma in mmas], config.width)


def _drain_across_k(problem: FusedGemv, mmas: Sequence[ThreadMma], store: Callable[..., None]) -> None:
    """Add up the threads' accumulators. Their sums of squares pass through the same barrier."""
    config, thread = mmas[0].config, mmas[0].thread
    shares = config.workers_k // config.shuffled_workers
    shuffled = config.subgroup_size or 1
    sums, squares = (
        Tile(shares, config.block_n, _FLOAT, None),
        Tile(1, config.threads // shuffled, _FLOAT, None),
    )
    memory = shared_memory(len(mmas) * sums.words + squares.words, None)
    tiles = [sums.at(memory, i * sums.words) for i in range(len(mmas))]
    squares = squares.at(memory, len(mmas) * sums.words)
    if problem.norm:
        own = let(
            combined_by_shuffles(_sum_of_squares(problem, thread, config.threads), operator.add, 1, shuffled)
        )
        squares.store(0, thread // shuffled, 1, lambda _: own, [(thread % shuffled).equal(0)])
    for mma, tile in zip(mmas, tiles, strict=True):
        share_along_k(mma, tile)
    barrier()
    with each_vector(1, config.block_n // LANES, (thread, config.threads)) as (_, vector):
        total = variable(tirx.const(0, _FLOAT))
        if problem.norm:
            with serial(squares.columns) as i:
                assign(total, [0], total[0] + squares.element(0, i))
        vectors = [summed_shares(tile, (shares, 1), 0, vector * LANES, LANES) for tile in tiles]
        store(total[0], vector * LANES, [partial(_lane, vector) for vector in vectors], LANES)


def _sum_of_squares(problem: FusedGemv, thread: Expr, threads: int) -> Expr:
    """A thread's share of the sum, where so many divide the row."""
    assert problem.norm is not None
    totals = allocate("squares", [LANES], _FLOAT)
    fill(totals, 0)
    with serial(ceil_div(problem.shape.channels, threads * LANES)) as step, unrolled(LANES) as lane:
        element = let(problem.norm.element((step * threads + thread) * LANES + lane))
        assign(totals, [lane], totals[lane] + element * element)
    return totals[0] + totals[1] + (totals[2] + totals[3])


def _scaled(vector: Lanes, factor: Expr, lane: Expr) -> Expr:
    return vector(lane) * factor


def _accumulated(mma: ThreadMma, j: Expr, lane: Expr) -> Expr:
    return mma.accumulators[0, j, lane]


def _lane(vector: Buffer, lane: Expr) -> Expr:
    return vector[lane]

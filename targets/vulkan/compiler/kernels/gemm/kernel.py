"""Assembles loaders, MMA, main loop and epilogue into the dispatches of one GEMM."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tvm.script.ir_builder import tirx as T

from relax_passes.ir.exprs import is_one
from relax_passes.ir.long_sum import LongSum
from relax_passes.ir.sizes import is_always, larger, smaller
from relax_passes.ir.statements import scratch
from targets.vulkan.compiler.kernels.gemm.config import GemmConfig
from targets.vulkan.compiler.kernels.gemm.direct import direct_loop
from targets.vulkan.compiler.kernels.gemm.epilogue import drain, exchange_tile, store_width
from targets.vulkan.compiler.kernels.gemm.loaders import clamped_rows, load_tile
from targets.vulkan.compiler.kernels.gemm.main_loop import pipelined
from targets.vulkan.compiler.kernels.gemm.mma import Mma, ThreadMma, make_mma, operand_tiles
from targets.vulkan.compiler.kernels.gemm.problem import Gemm, KAxis, TilePlace
from targets.vulkan.compiler.kernels.gemm.tiles import Tile, shared_memory
from targets.vulkan.compiler.kernels.operands import Layout
from targets.vulkan.compiler.kernels.tir import (
    LANES,
    Buffer,
    Expr,
    allocate,
    assign,
    ceil_div,
    fill,
    fixed,
    launch,
    round_up,
    serial,
    thread_for_each,
    unravel,
    unrolled,
    vector_lanes,
    when,
)

_SUMMING_THREADS = 64
_MAX_UNROLLED_PARTS = 64
# One float32 accumulator drifts over a longer K, so that is split whatever the config.
_MAX_UNSPLIT_K = 1 << 15
_K_PER_PART = 2048
_MAX_PARTS = 1 << 14
_MAX_PARTIAL_SUMS = 1 << 24


def shared_words(config: GemmConfig, types: tuple[str, str], b: Layout, dtype: str) -> int:
    """The words of shared memory that a config needs. The epilogue reuses the operand tiles' memory."""
    staged = sum(tile.words for tile in operand_tiles(config, types, b)) if config.stages else 0
    exchange = exchange_tile(config, dtype)
    return max(config.stages * staged, exchange.words if exchange else 0)


def emit_gemm(problem: Gemm, config: GemmConfig) -> None:
    shape = problem.shape
    k_size = fixed(shape.channels * shape.taps)
    if problem.dtype != "float32" or is_always(k_size <= _MAX_UNSPLIT_K):
        _emit_parts(problem, config, config.split_k)
        return
    results = shape.batch * shape.m * round_up(shape.n, LANES)
    affordable = smaller(_MAX_PARTIAL_SUMS // larger(results, 1), _MAX_PARTS)
    parts = larger(smaller(ceil_div(k_size, _K_PER_PART), affordable), config.split_k)
    if isinstance(k_size, int):
        _emit_parts(problem, config, parts)
        return
    with T.If(k_size <= _MAX_UNSPLIT_K):
        with T.Then():
            _emit_parts(problem, config, config.split_k)
        with T.Else():
            _emit_parts(problem, config, parts)


def _emit_parts(problem: Gemm, config: GemmConfig, parts: Expr) -> None:
    """Emit the GEMM with K split into `parts` (split-K). A second dispatch adds up the partial results."""
    if is_one(parts):
        _emit_tiles(problem, config, 1)
        return
    shape = problem.shape
    partial = scratch([parts * shape.batch, shape.m, round_up(shape.n, LANES)], problem.dtype)

    def keep(part_and_batch: Expr, m: Expr, n: Expr, value: Callable[[Expr], Expr], width: int) -> None:
        with vector_lanes(width) as lane:
            assign(partial, [part_and_batch, m, n + lane], value(lane))

    _emit_tiles(replace(problem, store=keep, stored_bits=32), config, parts)
    vectors = [shape.batch, shape.m, ceil_div(shape.n, LANES)]
    with thread_for_each(vectors, _SUMMING_THREADS) as (batch, m, vector):
        sums = allocate("sums", [LANES], problem.dtype)
        fill(sums, 0)
        long_sum = LongSum(sums, parts)
        is_few = isinstance(parts, int) and parts <= _MAX_UNROLLED_PARTS
        with unrolled(parts) if is_few else serial(parts) as part:
            with unrolled(LANES) as lane:
                assign(
                    sums, [lane], sums[lane] + partial[part * shape.batch + batch, m, vector * LANES + lane]
                )
            long_sum.count_term()
        problem.store(batch, m, vector * LANES, long_sum.total, LANES)


def _emit_tiles(problem: Gemm, config: GemmConfig, parts: Expr) -> None:
    """Emit the dispatch in which each workgroup computes one tile.

    Each split of K is stored as an extra batch.
    """
    shape = problem.shape
    columns = round_up(problem.shape.n, LANES)
    tiles = [ceil_div(shape.m, config.block_m), ceil_div(columns, config.block_n)]
    # Workgroups that run together share the larger operand, while the smaller one stays in the cache.
    m, n = fixed(shape.m), fixed(shape.n)
    order = -1 if config.stages and isinstance(m, int) and isinstance(n, int) and m > n else 1
    with launch([*tiles[::order], shape.batch * parts], config.threads) as (group, thread):
        tile_m, tile_n = group[:2][::order]
        first_m, first_n = tile_m * config.block_m, tile_n * config.block_n
        part, batch = (0, group[2]) if is_one(parts) else unravel(group[2], [parts, shape.batch])
        tile = TilePlace(batch, first_m, first_n, part, parts)
        words = shared_words(config, problem.operand_types, problem.b.layout, problem.dtype)
        memory = shared_memory(words, config.mma) if words else None
        mma = make_mma(config, problem.operand_types, problem.dtype, thread)
        mma.clear()
        if config.stages:
            _staged_loop(problem, mma, memory, tile)
        else:
            assert isinstance(mma, ThreadMma)
            direct_loop(shape, problem.operand_types, problem.a, [(problem.b, mma)], tile)

        def store(row: Expr, column: Expr, value: Callable[[Expr], Expr], width: int) -> None:
            with when(first_m + row < shape.m, (first_n + column) // LANES < columns // LANES):
                problem.store(group[2], first_m + row, first_n + column, value, width)

        drain(mma, memory, store_width(shape.n, problem.stored_bits), store)


def _staged_loop(problem: Gemm, mma: Mma, memory: Buffer, place: TilePlace) -> None:
    batch, first_m, first_n, part, parts = place
    config = mma.config
    shape = problem.shape
    a = problem.a
    b = problem.b
    axis = KAxis.of(shape.channels, shape.taps, config.block_k, a.layout, b.layout)
    steps = ceil_div(axis.blocks, parts)
    a_tile, b_tile = operand_tiles(config, problem.operand_types, b.layout)
    rows = clamped_rows(first_m, fixed(shape.m), a.layout), clamped_rows(first_n, fixed(shape.n), b.layout)

    def tiles(stage: Expr) -> tuple[Tile, Tile]:
        start = stage * (a_tile.words + b_tile.words)
        return a_tile.at(memory, start), b_tile.at(memory, start + a_tile.words)

    def load(step: Expr, stage: Expr) -> None:
        for matrix, tile, row_of in zip((a, b), tiles(stage), rows, strict=True):
            load_tile(
                axis.source(matrix, batch, part * steps + step, row_of), tile, mma.thread, config.threads
            )

    pipelined(steps, config.stages, load, lambda _step, stage: mma.multiply(*tiles(stage)))

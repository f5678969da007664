"""Flash attention from the matrix product's parts, with tiles of keys and values in shared memory."""

from __future__ import annotations

from collections.abc import Callable

from tvm import tirx

from targets.vulkan.compiler.kernels.attention.config import AttentionConfig
from targets.vulkan.compiler.kernels.attention.problem import AttentionProblem, RowBlock
from targets.vulkan.compiler.kernels.attention.softmax import OnlineSoftmax
from targets.vulkan.compiler.kernels.attention.split_kv import PartialResults
from targets.vulkan.compiler.kernels.attention.tiles import FlashTiles, operand_types, products
from targets.vulkan.compiler.kernels.gemm.epilogue import drain, store_width
from targets.vulkan.compiler.kernels.gemm.loaders import BlockSource, load_tile
from targets.vulkan.compiler.kernels.gemm.main_loop import pipelined
from targets.vulkan.compiler.kernels.gemm.mma import make_mma
from targets.vulkan.compiler.kernels.gemm.tiles import shared_memory
from targets.vulkan.compiler.kernels.operands import Layout, Operand
from targets.vulkan.compiler.kernels.tir import LANES, Expr, barrier, ceil_div, launch, subgroup_barrier, when


def layouts(q: Operand, k: Operand, v: Operand) -> tuple[Layout, Layout, Layout]:
    """The layouts of Q, K and V as GEMM operands. P·V sums over the keys, so they are V's K axis."""
    return q.layout(1, 3), k.layout(1, 3), v.layout(3, 1)


def emit_flash(problem: AttentionProblem, config: AttentionConfig) -> None:
    shape = problem.shape
    partial = PartialResults(problem, config.split_kv) if config.split_kv > 1 else None
    grid = [ceil_div(shape.rows, config.block_q) * config.split_kv, shape.key_heads, shape.batch]
    with launch(grid, config.threads) as ((tile_and_part, key_head, batch), thread):
        tile, part = tile_and_part // config.split_kv, tile_and_part % config.split_kv
        _emit_workgroup(RowBlock(problem, config, batch, key_head, tile), config, part, thread, partial)
    if partial:
        partial.combine()


def _emit_workgroup(
    rows: RowBlock, config: AttentionConfig, part: Expr, thread: Expr, partial: PartialResults | None
) -> None:
    problem, shape = rows.problem, rows.problem.shape
    q_layout, k_layout, v_layout = layouts(problem.q, problem.k, problem.v)
    tiles = FlashTiles.of(config, shape.width, shape.value_width, k_layout, v_layout)
    memory = shared_memory(tiles.words, config.mma)
    tiles = tiles.within(memory)
    scores, output = (
        make_mma(product, operand_types(config), "float32", thread, name)
        for product, name in zip(
            products(config, shape.width, shape.value_width), ("scores", "output"), strict=True
        )
    )
    softmax = OnlineSoftmax(rows, config, tiles, thread)
    # A subgroup that owns its rows need not wait for the others between Q·Kᵀ and P·V.
    synchronize = subgroup_barrier if config.mma and config.workers_n == 1 else barrier

    def first_key(step: Expr) -> Expr:
        """The first key of an iteration.

        Splits take key blocks round-robin, so that all have work in a partly filled cache.
        """
        return (rows.first_block + step * config.split_kv + part) * config.block_k

    def load(step: Expr, _stage: Expr) -> None:
        def element(operand: Operand, key: Expr, column: Expr) -> Expr:
            at = [rows.batch, first_key(step) + key, rows.key_head, column]
            return operand.load_or_zero(at, 1, 3, only_if=rows.is_filled(at[1]))

        load_tile(BlockSource(problem.k, k_layout, element), tiles.keys, thread, config.threads)
        values = BlockSource(problem.v, v_layout, lambda operand, column, key: element(operand, key, column))
        load_tile(values, tiles.values, thread, config.threads)

    def compute(step: Expr, _stage: Expr) -> None:
        scores.clear()
        scores.multiply(tiles.queries, tiles.keys)
        scores.write(tiles.scores)
        synchronize()
        softmax.update(first_key(step))
        synchronize()
        output.scale_rows(tiles.factors)
        output.multiply(softmax.probabilities, tiles.values)

    def store(row: Expr, column: Expr, accumulator: Callable[[Expr], Expr], width: int) -> None:
        place = (rows.batch, rows.key_head, rows.first_row + row)
        denominator = tiles.factors.element(0, row)
        with when(place[2] < shape.rows, column // LANES < ceil_div(shape.value_width, LANES)):
            if partial:
                partial.store(
                    part, place, column, accumulator, width, tiles.maxima.element(0, row), denominator
                )
            else:
                problem.store(place, column, accumulator, denominator, width)

    output.clear()
    load_tile(BlockSource(problem.q, q_layout, rows.query), tiles.queries, thread, config.threads)
    steps = ceil_div(tirx.max(rows.end_block - rows.first_block - part, 0), config.split_kv)
    pipelined(tirx.min(steps, ceil_div(rows.blocks, config.split_kv)), 1, load, compute)
    softmax.finish()
    stored_bits = 32 if partial else problem.result.stored_bits
    drain(output, memory, store_width(shape.value_width, stored_bits), store)

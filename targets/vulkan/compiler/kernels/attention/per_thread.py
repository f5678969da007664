"""Attention with a thread for each row. On a CPU driver all lanes then read the same key at once."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from tvm import tirx

from targets.vulkan.compiler.kernels.attention.config import AttentionConfig
from targets.vulkan.compiler.kernels.attention.problem import (
    AttentionProblem,
    RowBlock,
    exp_of_negative,
    larger,
)
from targets.vulkan.compiler.kernels.operands import Operand
from targets.vulkan.compiler.kernels.tir import (
    LANES,
    Expr,
    allocate,
    assign,
    ceil_div,
    fill,
    launch,
    let,
    serial,
    unrolled,
    when,
)


def emit_per_thread(problem: AttentionProblem, config: AttentionConfig) -> None:
    shape, dtype = problem.shape, problem.dtype
    vectors, value_vectors = ceil_div(shape.width, LANES), ceil_div(shape.value_width, LANES)
    grid = [ceil_div(shape.rows, config.block_q), shape.key_heads, shape.batch]
    with launch(grid, config.block_q) as ((tile, key_head, batch), row):
        rows = RowBlock(problem, config, batch, key_head, tile)
        query = allocate("query", [vectors * LANES], dtype)
        with unrolled(vectors * LANES) as d:
            assign(query, [d], rows.query(problem.q, row, d).astype(dtype))
        accumulators = allocate("accumulators", [value_vectors * LANES], dtype)
        running_max = allocate("running_max", [2], dtype)
        denominator = allocate("denominator", [1], dtype)
        fill(accumulators, 0)
        fill(denominator, 0)
        fill(running_max, float(np.finfo(dtype).min))

        with _each_block(rows) as block:
            first_key = block * config.block_k

            def element(operand: Operand, i: Expr, d: Expr) -> Expr:
                key = tirx.min(first_key + i, shape.keys - 1)
                return operand.load_or_zero([batch, key, key_head, d], 3).astype(dtype)

            scores = allocate("scores", [config.block_k], dtype)
            fill(scores, 0)
            with unrolled(vectors, config.block_k, LANES) as (vector, i, lane):
                d = vector * LANES + lane
                assign(scores, [i], scores[i] + query[d] * element(problem.k, i, d))
            # The second cell keeps the maximum from before this block.
            assign(running_max, [1], running_max[0])
            with unrolled(config.block_k) as i:
                assign(scores, [i], rows.score(scores[i], row, first_key + i))
                assign(running_max, [0], larger(running_max[0], scores[i]))
            rescale = let(exp_of_negative(running_max[1] - running_max[0]))
            assign(denominator, [0], denominator[0] * rescale)
            with unrolled(value_vectors * LANES) as d:
                assign(accumulators, [d], accumulators[d] * rescale)
            with unrolled(config.block_k) as i:
                probability = let(exp_of_negative(scores[i] - running_max[0]))
                assign(denominator, [0], denominator[0] + probability)
                with when(*rows.is_filled(first_key + i)), unrolled(value_vectors, LANES) as (vector, lane):
                    d = vector * LANES + lane
                    assign(accumulators, [d], accumulators[d] + probability * element(problem.v, i, d))

        with when(rows.first_row + row < shape.rows), unrolled(value_vectors) as vector:
            place = (batch, key_head, rows.first_row + row)
            column = vector * LANES
            problem.store(place, column, lambda lane: accumulators[column + lane], denominator[0], LANES)


@contextmanager
def _each_block(rows: RowBlock) -> Iterator[Expr]:
    if rows.problem.positions is None:
        with serial(tirx.max(rows.end_block - rows.first_block, 0)) as step:
            yield rows.first_block + step
        return
    # Loop bounds that depend on data would force every index in the loop to be clamped.
    first, end = let(rows.first_block), let(rows.end_block)
    with serial(rows.blocks) as block, when(block >= first, block < end):
        yield block

"""Split-KV: where queries are too few to fill a device, several workgroups share each one's keys."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from tvm import tirx

from relax_passes.ir.statements import scratch, variable
from targets.vulkan.compiler.kernels.attention.problem import AttentionProblem, exp_of_negative, larger
from targets.vulkan.compiler.kernels.tir import (
    LANES,
    Expr,
    allocate,
    assign,
    fill,
    let,
    round_up,
    serial,
    thread_for_each,
    unrolled,
    vector_lanes,
    when,
)

_THREADS = 64


class PartialResults:
    """For each part and row: its sums of weighted values, then their maximum and their denominator."""

    def __init__(self, problem: AttentionProblem, parts: int) -> None:
        shape = problem.shape
        self._problem, self._parts, self._columns = problem, parts, round_up(shape.value_width, LANES)
        self._sizes = [shape.batch, shape.key_heads, shape.rows]
        self._buffer = scratch([*self._sizes, parts, self._columns + LANES], "float32")

    def store(
        self,
        part: Expr,
        place: tuple[Expr, Expr, Expr],
        column: Expr,
        total: Callable[[Expr], Expr],
        width: int,
        maximum: Expr,
        denominator: Expr,
    ) -> None:
        with vector_lanes(width) as lane:
            assign(self._buffer, [*place, part, column + lane], total(lane))
        with when(column.equal(0)):
            assign(self._buffer, [*place, part, self._columns], maximum)
            assign(self._buffer, [*place, part, self._columns + 1], denominator)

    def combine(self) -> None:
        """The second dispatch."""
        with thread_for_each([*self._sizes, self._columns // LANES], _THREADS) as (
            batch,
            key_head,
            row,
            vector,
        ):

            def kept(part: Expr, column: Expr) -> Expr:
                return self._buffer[batch, key_head, row, part, column]

            highest = variable(tirx.const(float(np.finfo("float32").min), "float32"))
            with serial(self._parts) as part:
                assign(highest, [0], larger(highest[0], kept(part, self._columns)))
            totals, denominator = allocate("totals", [LANES], "float32"), variable(tirx.const(0, "float32"))
            fill(totals, 0)
            with serial(self._parts) as part:
                rescale = let(exp_of_negative(kept(part, self._columns) - highest[0]))
                assign(denominator, [0], denominator[0] + rescale * kept(part, self._columns + 1))
                with unrolled(LANES) as lane:
                    assign(totals, [lane], totals[lane] + rescale * kept(part, vector * LANES + lane))
            place = (batch, key_head, row)
            self._problem.store(place, vector * LANES, lambda lane: totals[lane], denominator[0], LANES)

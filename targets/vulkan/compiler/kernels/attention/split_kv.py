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
    """The scratch buffer of split-KV.

    For each split and row it holds the output accumulators, then the running max and the denominator.
    """

    def __init__(self, problem: AttentionProblem, parts: int) -> None:
        shape = problem.shape
        self._problem = problem
        self._parts = parts
        self._columns = round_up(shape.value_width, LANES)
        self._sizes = [shape.batch, shape.key_heads, shape.rows]
        self._buffer = scratch([*self._sizes, parts, self._columns + LANES], "float32")

    def store(
        self,
        part: Expr,
        place: tuple[Expr, Expr, Expr],
        column: Expr,
        accumulator: Callable[[Expr], Expr],
        width: int,
        maximum: Expr,
        denominator: Expr,
    ) -> None:
        with vector_lanes(width) as lane:
            assign(self._buffer, [*place, part, column + lane], accumulator(lane))
        with when(column.equal(0)):
            assign(self._buffer, [*place, part, self._columns], maximum)
            assign(self._buffer, [*place, part, self._columns + 1], denominator)

    def combine(self) -> None:
        """Emit the second dispatch, which rescales the splits to one maximum and adds them up."""
        with thread_for_each([*self._sizes, self._columns // LANES], _THREADS) as (
            batch,
            key_head,
            row,
            vector,
        ):

            def stored(part: Expr, column: Expr) -> Expr:
                return self._buffer[batch, key_head, row, part, column]

            row_max = variable(tirx.const(float(np.finfo("float32").min), "float32"))
            with serial(self._parts) as part:
                assign(row_max, [0], larger(row_max[0], stored(part, self._columns)))
            accumulators = allocate("accumulators", [LANES], "float32")
            denominator = variable(tirx.const(0, "float32"))
            fill(accumulators, 0)
            with serial(self._parts) as part:
                rescale = let(exp_of_negative(stored(part, self._columns) - row_max[0]))
                assign(denominator, [0], denominator[0] + rescale * stored(part, self._columns + 1))
                with unrolled(LANES) as lane:
                    assign(
                        accumulators,
                        [lane],
                        accumulators[lane] + rescale * stored(part, vector * LANES + lane),
                    )
            place = (batch, key_head, row)
            self._problem.store(place, vector * LANES, lambda lane: accumulators[lane], denominator[0], LANES)

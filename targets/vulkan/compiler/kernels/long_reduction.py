"""Sums, products and extremes of many elements with few results, as a two-stage parallel reduction."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tvm import relax, tirx

from relax_passes.ir.compute import clamped, wide_type
from relax_passes.ir.long_sum import LongSum
from relax_passes.ir.statements import scratch, variable
from targets.vulkan.compiler.kernels.formula import Applied, is_load_of, loads_in
from targets.vulkan.compiler.kernels.operands import Indices, Operand, Result
from targets.vulkan.compiler.kernels.scenario import Scenario
from targets.vulkan.compiler.kernels.tir import Expr, assign, ceil_div, serial, thread_for_each, unravel, when
from targets.vulkan.compiler.kernels.window import WindowConfig, WindowReduction

_COMBINERS = (tirx.Add, tirx.Mul, tirx.Max, tirx.Min, tirx.And, tirx.Or)
# A symbolic length is split into parts of this many terms, up to this many parts.
_TERMS_PER_PART = 256
_MAX_PARTS = 4096


class LongReduction(WindowReduction):
    family = "reduction"

    @classmethod
    def match(cls, call: relax.Call, applied: Applied) -> LongReduction | None:
        """The anchor for `call`, if the reduction may be reordered and starts from its neutral value."""
        anchor = cls(call, applied)
        value, initial = anchor._stage.value, anchor._stage.initial
        if not isinstance(value, _COMBINERS) or not isinstance(initial, tirx.IntImm | tirx.FloatImm):
            return None
        is_neutral = initial.value == {tirx.Add: 0, tirx.Mul: 1}.get(type(value), initial.value)
        term_reads_total = any(is_load_of(load, anchor._reduction_buffer) for load in loads_in(value.b))
        is_plain = is_load_of(value.a, anchor._reduction_buffer) and not term_reads_total
        return anchor if is_neutral and is_plain else None

    def can_pack(self, axis: int) -> bool:
        return False

    def configs(self, scenario: Scenario) -> Sequence[WindowConfig]:
        return [WindowConfig(threads, width=1) for threads in (64, 32, 128)]

    def emit(self, operands: Sequence[Operand], result: Result, config: WindowConfig) -> None:
        formula = self._applied.formula
        symbols = self._applied.symbols
        stage = self._stage
        readers = self._applied.readers([operand.load for operand in operands])
        length = math.prod(self._sizes)
        dtype = wide_type(str(self._reduction_buffer.dtype))
        if isinstance(length, int):
            parts = math.isqrt(length) + 1
        else:
            parts = clamped(ceil_div(length, _TERMS_PER_PART), 1, _MAX_PARTS)
        partial = scratch([*self.shape, parts], dtype)

        def combined(
            count: Expr, term: Callable[[Expr], Expr], is_real: Callable[[Expr], list[Expr]]
        ) -> Expr:
            total = variable(stage.initial.astype(dtype))  # type: ignore[union-attr]
            long_sum = LongSum(total, count if isinstance(stage.value, tirx.Add) else 0)
            with serial(count) as i, when(*is_real(i)):
                assign(total, [0], type(stage.value)(total[0], term(i).astype(dtype)))
                long_sum.count_term()
            return long_sum.total(0)

        def term(at: Indices, flat: Expr) -> Expr:
            axes = zip((*stage.axes, *stage.reduction_axes), (*at, *unravel(flat, self._sizes)), strict=True)
            return formula.evaluate(stage.value.b, {**symbols, **dict(axes)}, readers)

        with thread_for_each([*self.shape, parts], config.threads) as (*at, part):
            share = combined(
                ceil_div(length, parts),
                lambda i: term(at, i * parts + part),
                lambda i: [i * parts + part < length],
            )
            assign(partial, [*at, part], share)
        with thread_for_each(self.shape, config.threads) as at:
            total = combined(parts, lambda i: partial[(*at, i)], lambda i: []).astype(
                str(self._reduction_buffer.dtype)
            )
            result.store(at, formula.value(at, symbols, {**readers, self._reduction_buffer: lambda _: total}))

"""Kernels with one thread for each few outputs: elementwise operators, and short reductions.

Pooling, depthwise convolution and small sums all come here as the formula of their own TIR.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TypeVar

from tvm import relax, tirx

from relax_passes.ir.compute import wide_type
from relax_passes.ir.long_sum import LongSum
from relax_passes.ir.sizes import is_fixed, replaced
from targets.vulkan.compiler.kernels.family import Anchor, simd_lanes, thread_limit
from targets.vulkan.compiler.kernels.formula import Applied, is_load_of
from targets.vulkan.compiler.kernels.operands import Indices, Operand, Result
from targets.vulkan.compiler.kernels.scenario import Scenario, SizeHints
from targets.vulkan.compiler.kernels.tir import (
    LANES,
    Buffer,
    Expr,
    allocate,
    assign,
    ceil_div,
    divides,
    fixed,
    serial,
    thread_for_each,
    unrolled,
    vector_count,
    when,
)
from targets.vulkan.device.info import DeviceClass

_Item = TypeVar("_Item")
# A function of a thread's pixel and lane.
_ByCell = Callable[[Expr, Expr], _Item]

_MAX_UNROLLED_TAPS = 25
# A longer reduction needs many outputs to occupy a device, or else threads that cooperate.
_SHORT_REDUCTION = 256
_MANY_OUTPUTS = 4096


@dataclass(frozen=True)
class WindowConfig:
    threads: int
    # Vectors that a thread computes side by side, sharing the loads that they have in common.
    pixels: int = 1
    # Elements in a vector. CPU drivers want 1, since their neighbouring threads are the vector.
    width: int = LANES


class _ThreadPerVector(Anchor[WindowConfig]):
    def can_pack(self, axis: int) -> bool:
        return True

    def configs(self, scenario: Scenario) -> Sequence[WindowConfig]:
        device = scenario.device
        default = self._default_config(scenario)
        sizes = (default.threads,) if device.device_class == DeviceClass.CPU else (32, 64, 128, 256)
        choices = itertools.product((size for size in sizes if size <= thread_limit(device)), (1, 2, 4, 7, 8))
        return list(dict.fromkeys([default, *(WindowConfig(*choice, default.width) for choice in choices)]))

    def _default_config(self, scenario: Scenario) -> WindowConfig:
        device = scenario.device
        if device.device_class == DeviceClass.CPU:
            return WindowConfig(simd_lanes(device), self._pixels((8, 7, 4, 2), scenario.hints), width=1)
        return WindowConfig(128 if device.device_class == DeviceClass.DESKTOP else 64)

    def _pixels(self, choices: Sequence[int], hints: SizeHints) -> int:
        """The first choice that divides the axis along which pixels usually lie."""
        if len(self.shape) < 2:
            return 1
        size = hints.of(self.shape[-1 if len(self.shape) >= 4 else -2])
        return next((n for n in choices if size % n == 0), min(size, 4))

    def _emit_threads(
        self,
        result: Result,
        config: WindowConfig,
        compute: Callable[[_ByCell[Indices], int], _ByCell[Expr]],
    ) -> None:
        """Emit the dispatch. `compute(indices, lanes)` emits a thread's work, and gives its values."""
        order, shape = result.storage_order, result.shape
        is_vector = result.packed_axis is not None or (bool(order) and divides(LANES, shape[-1]))
        lanes = config.width if is_vector else 1
        pixels = config.pixels if len(order) > 1 else 1
        steps = dict(zip(reversed(order), (lanes, pixels), strict=False))
        counts = [ceil_div(shape[axis], steps.get(axis, 1)) for axis in order]
        if is_vector:
            counts[-1] = vector_count(shape[order[-1]], lanes)
        with thread_for_each(counts, config.threads) as own:
            first = [own[order.index(axis)] * steps.get(axis, 1) for axis in range(len(order))]

            def moved(pixel: Expr, lane: Expr) -> list[Expr]:
                offsets = dict(zip(reversed(order), (lane, pixel), strict=False))
                return [at + offsets.get(axis, 0) for axis, at in enumerate(first)]

            def clamped(pixel: Expr, lane: Expr) -> list[Expr]:
                at = moved(pixel, lane)
                for axis, step in steps.items():
                    if not divides(LANES if is_vector and axis == order[-1] else step, shape[axis]):
                        at = replaced(at, axis, tirx.min(at[axis], shape[axis] - 1))
                return at

            values = compute(clamped, lanes)
            with unrolled(pixels) as pixel:
                at = moved(pixel, 0)
                with when(*(at[axis] < shape[axis] for axis in order[-2:-1])):
                    if is_vector:
                        result.store_vector(at, order[-1], lambda lane: values(pixel, lane), lanes)
                    else:
                        result.store(at, values(pixel, 0))


class Elementwise(_ThreadPerVector):
    """A kernel without an anchor operator: the fused epilogue is the whole kernel."""

    family = "elementwise"

    def __init__(self, call: relax.Call) -> None:
        super().__init__(call, [])

    def emit(self, operands: Sequence[Operand], result: Result, config: WindowConfig) -> None:
        def unused_value(_pixel: Expr, _lane: Expr) -> Expr:
            return tirx.const(0, self.dtype)

        self._emit_threads(result, config, lambda _indices, _lanes: unused_value)


class WindowReduction(_ThreadPerVector):
    family = "window"

    def __init__(self, call: relax.Call, applied: Applied) -> None:
        super().__init__(call, applied.inputs)
        assert applied.formula.reduction
        self._applied = applied
        self._reduction_buffer, self._stage = applied.formula.reduction
        self._sizes = [
            fixed(applied.formula.evaluate(n, applied.symbols, {})) for n in self._stage.reduction_sizes
        ]

    @classmethod
    def match(cls, call: relax.Call, applied: Applied) -> WindowReduction | None:
        anchor = cls(call, applied)
        is_short = is_fixed(*anchor._sizes) and math.prod(anchor._sizes) <= _SHORT_REDUCTION
        return anchor if is_short or SizeHints().of(math.prod(anchor.shape)) >= _MANY_OUTPUTS else None

    @property
    def signature(self) -> str:
        return f"{super().signature} over {self._sizes}"

    @property
    def flops(self) -> Expr:
        return math.prod([len(self.inputs), *self.shape, *self._sizes])

    def _default_config(self, scenario: Scenario) -> WindowConfig:
        config = super()._default_config(scenario)
        if scenario.hints.of(math.prod(self._sizes)) > _MAX_UNROLLED_TAPS or len(self.shape) < 4:
            return replace(config, pixels=1)
        if scenario.device.device_class == DeviceClass.CPU:
            return config
        return replace(config, pixels=self._pixels((2, 1), scenario.hints))

    def emit(self, operands: Sequence[Operand], result: Result, config: WindowConfig) -> None:
        formula = self._applied.formula
        symbols = self._applied.symbols
        stage = self._stage
        readers = self._applied.readers([operand.load for operand in operands])
        own_type = str(self._reduction_buffer.dtype)
        # A sum is accumulated here in the wide type, and not by the formula in its own type.
        is_sum = isinstance(stage.value, tirx.Add) and is_load_of(stage.value.a, self._reduction_buffer)
        term = stage.value.b if is_sum else stage.value

        def compute(indices: _ByCell[Indices], lanes: int) -> _ByCell[Expr]:
            cells = [config.pixels if len(self.shape) > 1 else 1, lanes]
            accumulators = allocate("accumulators", cells, wide_type(own_type))
            values = allocate("values", cells, self.dtype)

            def at(cell: Sequence[Expr]) -> dict[tirx.Var, Expr]:
                return {**symbols, **dict(zip(stage.axes, indices(*cell), strict=True))}

            def so_far(cell: Sequence[Expr]) -> dict[Buffer, Callable[[Indices], Expr]]:
                return {
                    **readers,
                    self._reduction_buffer: lambda _: accumulators[tuple(cell)].astype(own_type),
                }

            with unrolled(*cells) as cell:
                assign(
                    accumulators,
                    cell,
                    formula.evaluate(stage.initial, at(cell), readers).astype(str(accumulators.dtype)),
                )
            long_sum = LongSum(accumulators, math.prod(self._sizes) if is_sum else 0)
            with ExitStack() as stack:
                taps = dict(zip(stage.reduction_axes, self._enter_taps(stack), strict=True))
                with unrolled(*cells) as cell:
                    step = formula.evaluate(term, {**at(cell), **taps}, so_far(cell)).astype(
                        str(accumulators.dtype)
                    )
                    assign(accumulators, cell, accumulators[tuple(cell)] + step if is_sum else step)
                long_sum.count_term()
            long_sum.finish()
            with unrolled(*cells) as cell:
                assign(values, cell, formula.value(indices(*cell), symbols, so_far(cell)))
            return lambda pixel, lane: values[pixel, lane]

        self._emit_threads(result, config, compute)

    def _enter_taps(self, stack: ExitStack) -> Iterator[Expr]:
        for position, size in enumerate(self._sizes):
            inner = self._sizes[position:]
            is_small = is_fixed(*inner) and math.prod(inner) <= _MAX_UNROLLED_TAPS
            yield stack.enter_context(unrolled(size) if is_small else serial(size))

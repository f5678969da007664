"""The kernel of softmax and the norms: a few reductions over a row, then its elements."""

from __future__ import annotations

import functools
import math
import operator
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tvm import relax, tirx

from relax_passes.ir.compute import wide_type
from relax_passes.ir.long_sum import LongSum
from relax_passes.ir.sizes import replaced
from targets.vulkan.compiler.kernels.family import Anchor, simd_lanes, thread_limit
from targets.vulkan.compiler.kernels.operands import Indices, Operand, Result, below
from targets.vulkan.compiler.kernels.scenario import Scenario
from targets.vulkan.compiler.kernels.tir import (
    LANES,
    Buffer,
    Expr,
    allocate,
    assign,
    barrier,
    ceil_div,
    divides,
    fill,
    launch,
    serial,
    unravel,
    unrolled,
    when,
)
from targets.vulkan.device.info import DeviceClass, DeviceInfo, Feature

# Reduces a row, given `operator.add` or `tirx.max`, the neutral value and a function for each term. The
# result is a function of the lane.
Reduce = Callable[[Callable[[Expr, Expr], Expr], float, Callable[[Expr, Expr], Expr]], Callable[[Expr], Expr]]
# Gives an output from the input element, its lane and its indices.
Finish = Callable[[Expr, Expr, Indices], Expr]


@dataclass(frozen=True)
class RowConfig:
    rows: int
    # Threads that share one row; a power of two.
    threads_per_row: int
    # Whether to reduce within subgroups first, which needs a workgroup for each row.
    subgroups: bool = False


class RowAnchor(Anchor[RowConfig]):
    """An operator on rows. It views the tensor as `sizes`, of which the `reduced` axes make up a row."""

    def __init__(self, call: relax.Call, axes: Sequence[int]) -> None:
        super().__init__(call, call.args)
        self.sizes = list(self.shape)
        self.reduced = sorted(int(axis) % len(self.shape) for axis in axes)
        self.sum_type = wide_type(self.dtype)

    @property
    def signature(self) -> str:
        return f"{super().signature} as {self.sizes} over {self.reduced}"

    @property
    def flops(self) -> Expr:
        return 8 * math.prod(self.shape)

    @property
    def length(self) -> Expr:
        return math.prod(self.sizes[axis] for axis in self.reduced)

    def can_pack(self, axis: int) -> bool:
        return True

    def view_axis(self, axis: int) -> int:
        return axis

    def tensor_indices(self, view: Indices) -> list[Expr]:
        return list(view)

    @abstractmethod
    def statistics(self, reduce: Reduce, parameters: Sequence[Operand]) -> Finish: ...

    def configs(self, scenario: Scenario) -> Sequence[RowConfig]:
        return list(dict.fromkeys([self._default_config(scenario), *self._alternatives(scenario.device)]))

    def _default_config(self, scenario: Scenario) -> RowConfig:
        device = scenario.device
        length = scenario.hints.of(self.length)
        rows = scenario.hints.of(math.prod(self.sizes)) // length
        if device.device_class == DeviceClass.CPU:
            # Barriers are slow there, and worth it only where rows are too few to fill the lanes.
            lanes = simd_lanes(device)
            return RowConfig(lanes, 1) if rows >= 8 * lanes and length <= 8192 else RowConfig(1, lanes)
        threads_per_row = min(1 << max(0, length // 16).bit_length(), 256, thread_limit(device))
        return RowConfig(
            max(1, 64 // threads_per_row),
            threads_per_row,
            threads_per_row >= 64 and self._may_use_subgroups(device),
        )

    def _may_use_subgroups(self, device: DeviceInfo) -> bool:
        return Feature.SUBGROUP_ARITHMETIC in device.features and self.sum_type == "float32"

    def _alternatives(self, device: DeviceInfo) -> Iterator[RowConfig]:
        for threads in (32, 64, 128, 256):
            if threads <= thread_limit(device) and self._may_use_subgroups(device):
                yield RowConfig(1, threads, subgroups=True)
        for threads in (8, 64, 128, 256):
            for threads_per_row in (1, 8, 32, 64, 128, 256):
                if threads_per_row <= threads <= thread_limit(device):
                    yield RowConfig(threads // threads_per_row, threads_per_row)

    def emit(self, operands: Sequence[Operand], result: Result, config: RowConfig) -> None:
        _RowKernel(self, operands[0], result, config).emit(operands[1:])


class _RowKernel:
    """Emits a row kernel.

    Each thread works on vectors along the innermost stored axis, whose lanes lie in one row or across four.
    """

    def __init__(self, anchor: RowAnchor, data: Operand, result: Result, config: RowConfig) -> None:
        self.anchor = anchor
        self.data = data
        self.result = result
        self.config = config
        self.stored_axis = result.storage_order[-1]
        self.lane_axis = anchor.view_axis(self.stored_axis)
        self.lane_size = anchor.sizes[self.lane_axis]
        self.counts = replaced(anchor.sizes, self.lane_axis, ceil_div(self.lane_size, LANES))
        order = sorted(range(len(anchor.sizes)), key=lambda axis: axis == self.lane_axis)
        self.within = [axis for axis in order if axis in anchor.reduced]
        self.across = [axis for axis in order if axis not in anchor.reduced]

    def _count(self, axes: Sequence[int]) -> Expr:
        return math.prod(self.counts[axis] for axis in axes)

    def emit(self, parameters: Sequence[Operand]) -> None:
        config = self.config
        rows = self._count(self.across)
        threads = config.rows * config.threads_per_row
        with launch([ceil_div(rows, config.rows)], threads) as ((group,), thread):
            self.own_row, self.share = unravel(thread, [config.rows, config.threads_per_row])
            row = group * config.rows + self.own_row
            # Spare threads repeat the last row, since all must reach the barriers.
            self.row = tirx.min(row, rows - 1)
            finish = self.anchor.statistics(self._reduce, parameters)
            with when(row < rows), self._each_vector() as first:

                def value(lane: Expr) -> Expr:
                    at = self._indices(first, lane)
                    return finish(self.data.load(at).astype(self.anchor.sum_type), lane, at)

                self.result.store_vector(self.anchor.tensor_indices(first), self.stored_axis, value)

    @contextmanager
    def _each_vector(self) -> Iterator[list[Expr]]:
        count = self._count(self.within)
        threads_per_row = self.config.threads_per_row
        with serial(ceil_div(count, threads_per_row)) as iteration:
            position = iteration * threads_per_row + self.share
            by_axis: dict[int, Expr] = {}
            for axes, flat in ((self.across, self.row), (self.within, position)):
                by_axis.update(zip(axes, unravel(flat, [self.counts[axis] for axis in axes]), strict=True))
            by_axis[self.lane_axis] *= LANES
            with when(*([] if divides(threads_per_row, count) else [position < count])):
                yield [by_axis[axis] for axis in sorted(by_axis)]

    def _indices(self, first: Indices, lane: Expr) -> list[Expr]:
        position = first[self.lane_axis] + lane
        if not divides(LANES, self.lane_size):
            position = tirx.min(position, self.lane_size - 1)
        return self.anchor.tensor_indices(replaced(first, self.lane_axis, position))

    def _reduce(
        self, combine: Callable[[Expr, Expr], Expr], neutral: float, term: Callable[[Expr, Expr], Expr]
    ) -> Callable[[Expr], Expr]:
        dtype = self.anchor.sum_type
        accumulators = allocate("accumulators", [LANES], dtype)
        fill(accumulators, neutral)
        terms = ceil_div(self._count(self.within), self.config.threads_per_row)
        long_sum = LongSum(accumulators, terms if combine is operator.add else 0)
        with self._each_vector() as first:
            with unrolled(LANES) as lane:
                value = term(self.data.load(self._indices(first, lane)).astype(dtype), lane)
                is_real = below(first[self.lane_axis] + lane, self.lane_size)
                masked = tirx.Select(is_real, value, tirx.const(neutral, dtype))
                assign(accumulators, [lane], combine(accumulators[lane], masked))
            long_sum.count_term()
        long_sum.finish()
        in_one_row = self.lane_axis in self.within
        if in_one_row:
            assign(
                accumulators,
                [0],
                combine(combine(accumulators[0], accumulators[1]), combine(accumulators[2], accumulators[3])),
            )
        if self.config.subgroups:
            name = "workgroup_sum" if combine is operator.add else "workgroup_max"
            for lane in range(1 if in_one_row else LANES):
                assign(accumulators, [lane], tirx.call_extern(dtype, name, accumulators[lane]))
        elif self.config.threads_per_row > 1:
            self._combine_threads(combine, accumulators, 1 if in_one_row else LANES)
        return lambda lane: accumulators[0 if in_one_row else lane]

    def _combine_threads(
        self, combine: Callable[[Expr, Expr], Expr], accumulators: Buffer, lanes: int
    ) -> None:
        """Reduce across a row's threads in shared memory, eight to one per round to keep barriers few.

        In the last round every thread gets the row's total.
        """
        active = self.config.threads_per_row
        while active > 1:
            partial = allocate(
                "partial", [lanes, self.config.rows, active], str(accumulators.dtype), "shared"
            )
            with when(self.share < active), unrolled(lanes) as lane:
                assign(partial, [lane, self.own_row, self.share], accumulators[lane])
            barrier()
            width = min(active, 8)
            active //= width
            with when(*([self.share < active] if active > 1 else [])), unrolled(lanes) as lane:
                at = [lane, self.own_row]
                first, *rest = (partial[(*at, i * active + self.share % active)] for i in range(width))
                assign(accumulators, [lane], functools.reduce(combine, rest, first))

"""Convolution in any number of dimensions, as an implicit GEMM: the im2col matrix is never built."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tvm import relax, tirx

from relax_passes.ir.compute import is_inside
from relax_passes.ir.sizes import is_fixed
from targets.vulkan.compiler.kernels.family import shape_of
from targets.vulkan.compiler.kernels.gemm.anchor import GemmAnchor
from targets.vulkan.compiler.kernels.gemm.config import GemmConfig
from targets.vulkan.compiler.kernels.gemm.problem import GemmShape, Matrix
from targets.vulkan.compiler.kernels.operands import Layout, Operand, Result, below
from targets.vulkan.compiler.kernels.tir import LANES, Expr, ceil_div, divides, index, unravel, when


@dataclass(frozen=True)
class Axes:
    """Where a layout such as "NCHW" or "OIHW" has its two named axes and its spatial ones."""

    outer: int
    channel: int
    spatial: tuple[int, ...]

    @classmethod
    def parse(cls, layout: str, outer: str, channel: str) -> Axes:
        spatial = tuple(layout.index(letter) for letter in "DHW" if letter in layout)
        return cls(layout.index(outer), layout.index(channel), spatial)

    def place(self, outer: Expr, channel: Expr, spatial: Sequence[Expr]) -> list[Expr]:
        by_axis = {self.outer: outer, self.channel: channel, **dict(zip(self.spatial, spatial, strict=True))}
        return [by_axis[axis] for axis in range(len(by_axis))]


class Convolution(GemmAnchor):
    """The implicit GEMM: rows are output pixels, columns are output channels, and each group is one batch."""

    family = "convolution"

    def __init__(self, call: relax.Call) -> None:
        super().__init__(call, call.args)
        attrs, data, weight = call.attrs, *map(shape_of, call.args)
        self.axes = Axes.parse(attrs.data_layout, "N", "C")
        self.weight_axes = Axes.parse(attrs.kernel_layout, "O", "I")
        self.channel_axis = self.axes.channel
        self.groups = int(attrs.groups)
        self.strides, self.dilation = [int(s) for s in attrs.strides], [int(d) for d in attrs.dilation]
        self.padding = [int(p) for p in attrs.padding][: len(self.strides)]
        self.window = [weight[axis] for axis in self.weight_axes.spatial]
        self.input_sizes = [data[axis] for axis in self.axes.spatial]
        self.output_sizes = [self.shape[axis] for axis in self.axes.spatial]
        self.in_channels_per_group = data[self.axes.channel] // self.groups
        self.out_channels_per_group = self.shape[self.axes.channel] // self.groups
        self._phases, self._taps, self._pixels = self._decompose()
        self._row_sizes = [self.shape[self.axes.outer], *self._pixels]
        batch = self.groups * math.prod(self._phases)
        rows = math.prod(self._row_sizes)
        self.gemm_shape = GemmShape(
            batch, rows, self.out_channels_per_group, self.in_channels_per_group, math.prod(self._taps)
        )

    @classmethod
    def match(cls, call: relax.Call) -> Convolution | None:
        """The anchor for `call`.

        Narrow groups, such as depthwise ones, are left to the window family, which is faster on them.
        """
        attrs = call.attrs
        is_blocked = not (attrs.data_layout + attrs.kernel_layout).isalpha()
        if is_blocked or attrs.data_layout != attrs.out_layout or not is_fixed(*shape_of(call.args[1])):
            return None
        anchor = cls(call)
        return anchor if anchor.groups == 1 or divides(LANES, anchor.out_channels_per_group) else None

    @property
    def signature(self) -> str:
        return f"{super().signature} stride {self.strides} dilation {self.dilation} padding {self.padding}"

    def _decompose(self) -> tuple[list[int], list[int], list[Expr]]:
        """For each spatial axis: the phases (separate GEMMs), and the taps and output pixels of each."""
        return [1] * len(self.window), self.window, self.output_sizes

    def _source(self, axis: int, phase: Expr, pixel: Expr, tap: Expr) -> Expr:
        return pixel * self.strides[axis] + tap * self.dilation[axis] - self.padding[axis]

    def _destination(self, axis: int, phase: Expr, pixel: Expr) -> Expr:
        return pixel

    def _weight(
        self, weight: Operand, group: Expr, phases: Sequence[Expr], taps: Sequence[Expr], k: Expr, n: Expr
    ) -> Expr:
        axes = self.weight_axes
        at = axes.place(group * self.out_channels_per_group + n, k, taps)
        return weight.load_or_zero(at, axes.outer, axes.channel)

    def layouts(self, operands: Sequence[Operand]) -> tuple[Layout, Layout]:
        data, weight = operands
        return (
            data.layout(self.axes.spatial[-1], self.axes.channel),
            weight.layout(self.weight_axes.outer, self.weight_axes.channel),
        )

    def emit(self, operands: Sequence[Operand], result: Result, config: GemmConfig) -> None:
        batch_sizes = [self.groups, *self._phases]

        def read_a(data: Operand, batch: Expr, m: Expr, tap: Expr, k: Expr) -> Expr:
            (group, *phases), (image, *pixels) = unravel(batch, batch_sizes), unravel(m, self._row_sizes)
            along_axes = enumerate(zip(phases, pixels, unravel(tap, self._taps), strict=True))
            sources = [self._source(axis, *positions) for axis, positions in along_axes]
            tests = [is_inside(sources, self.input_sizes)]
            if self.groups > 1:
                tests.append(below(k, self.in_channels_per_group))
            at = self.axes.place(image, group * self.in_channels_per_group + k, sources)
            return data.load_or_zero(at, self.axes.channel, only_if=tests)

        def read_b(weight: Operand, batch: Expr, n: Expr, tap: Expr, k: Expr) -> Expr:
            group, *phases = unravel(batch, batch_sizes)
            return self._weight(weight, group, phases, unravel(tap, self._taps), k, n)

        def store(batch: Expr, m: Expr, n: Expr, value: Callable[[Expr], Expr], width: int) -> None:
            (group, *phases), (image, *pixels) = unravel(batch, batch_sizes), unravel(m, self._row_sizes)
            places = [
                self._destination(axis, *pair) for axis, pair in enumerate(zip(phases, pixels, strict=True))
            ]
            with when(is_inside(places, self.output_sizes)):
                at = self.axes.place(image, group * self.out_channels_per_group + n, places)
                result.store_vector(at, self.axes.channel, value, width)

        a, b = map(Matrix, operands, self.layouts(operands), (read_a, read_b))
        self.emit_product(a, b, store, result, config)


class TransposedConvolution(Convolution):
    """One GEMM per phase (output position modulo the stride), so that no tap multiplies an inserted zero."""

    family = "transposed_convolution"

    def _decompose(self) -> tuple[list[int], list[int], list[Expr]]:
        # With dilation, a phase's taps are not evenly spaced in the window, so each tries them all.
        taps = [
            size if d > 1 else ceil_div(size, s)
            for size, s, d in zip(self.window, self.strides, self.dilation, strict=True)
        ]
        spans = zip(self.output_sizes, self.padding, self.strides, strict=True)
        return self.strides, taps, [ceil_div(size + pad % stride, stride) for size, pad, stride in spans]

    def emit(self, operands: Sequence[Operand], result: Result, config: GemmConfig) -> None:
        data, weight = operands
        # A later group's channels may start in the middle of a word of codes.
        super().emit([data, weight if self.groups == 1 else replace(weight, quantized=None)], result, config)

    def _destination(self, axis: int, phase: Expr, pixel: Expr) -> Expr:
        # Phases count from the padded origin, so that a phase is also its first tap.
        return pixel * self.strides[axis] + phase - self.padding[axis] % self.strides[axis]

    def _window_position(self, axis: int, phase: Expr, tap: Expr) -> Expr:
        return tap if self.dilation[axis] > 1 else phase + tap * self.strides[axis]

    def _source(self, axis: int, phase: Expr, pixel: Expr, tap: Expr) -> Expr:
        stride = self.strides[axis]
        position = self._window_position(axis, phase, tap)
        shift = phase - position * self.dilation[axis]
        is_real = tirx.all((shift // stride * stride).equal(shift), position < self.window[axis])
        return tirx.Select(is_real, pixel + self.padding[axis] // stride + shift // stride, index(-1))

    def _weight(
        self, weight: Operand, group: Expr, phases: Sequence[Expr], taps: Sequence[Expr], k: Expr, n: Expr
    ) -> Expr:
        axes = self.weight_axes
        positions = [
            self._window_position(axis, *pair) for axis, pair in enumerate(zip(phases, taps, strict=True))
        ]
        tests = [position < size for position, size in zip(positions, self.window, strict=True)]
        if self.groups > 1:
            tests.append(below(k, self.in_channels_per_group))
        at = axes.place(n, group * self.in_channels_per_group + k, positions)
        return weight.load_or_zero(at, axes.outer, axes.channel, only_if=tests)

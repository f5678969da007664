"""3×3 convolution by Winograd's minimal filtering: transform, multiply, transform back."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache

import numpy as np
from tvm import relax, tirx

from relax_passes.ir.compute import is_inside
from relax_passes.ir.statements import scratch
from targets.vulkan.compiler.kernels.convolution import Axes
from targets.vulkan.compiler.kernels.family import shape_of
from targets.vulkan.compiler.kernels.gemm.anchor import GemmAnchor
from targets.vulkan.compiler.kernels.gemm.config import GemmConfig
from targets.vulkan.compiler.kernels.gemm.kernel import emit_gemm
from targets.vulkan.compiler.kernels.gemm.problem import Gemm, GemmShape, Matrix
from targets.vulkan.compiler.kernels.operands import Layout, Operand, Result, buffer_operand
from targets.vulkan.compiler.kernels.tir import (
    LANES,
    Buffer,
    Expr,
    allocate,
    assign,
    ceil_div,
    fixed,
    index,
    round_up,
    serial,
    thread_for_each,
    unravel,
    unrolled,
    when,
)

# Stands for the convolution between the pass that transforms its weight and the one that builds kernels.
PLACEHOLDER = "vulkan.winograd_conv2d"
WINDOW = 3
# The limit on scratch memory, which is half of what every device can bind.
MAX_SCRATCH_BYTES = 64 << 20
_FLOAT_BYTES = 4
_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -2)}


@cache
def transforms(tile: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Aᵀ, G and Bᵀ of F(tile, 3), by Toom-Cook interpolation at `_POINTS` and infinity."""
    points = np.array(_POINTS[tile], float)

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    # Moving each point's denominator to the weights leaves the other two matrices whole numbers.
    scale = np.array([*(np.prod([p - q for q in points if q != p]) for p in points), 1])[:, None]
    data = np.rint(np.linalg.inv(evaluation(len(points) + 1)).T * scale)
    return evaluation(tile).T, evaluation(WINDOW) / scale, data


def _combine(factors: np.ndarray, term: Callable[[int], Expr]) -> Expr:
    first, *rest = (term(i) if f == 1 else term(i) * float(f) for i, f in enumerate(factors) if f)
    return sum(rest, start=first)


def _transform(matrix: np.ndarray, dtype: str, element: Callable[[Expr, Expr], Expr]) -> Buffer:
    """matrix · element · matrixᵀ for one channel, in registers. A vector of channels would overfill them."""
    outputs, inputs = matrix.shape
    half = allocate("half", [inputs, outputs], dtype)
    with unrolled(inputs) as y:
        row = allocate("row", [inputs], dtype)
        with unrolled(inputs) as x:
            assign(row, [x], element(y, x))
        for column, factors in enumerate(matrix):
            assign(half, [y, column], _combine(factors, lambda i: row[i]))
    whole = allocate("whole", [outputs, outputs], dtype)
    with unrolled(outputs) as x:
        for position, factors in enumerate(matrix):
            assign(whole, [position, x], _combine(factors, lambda i: half[i, x]))
    return whole


def placeholder(convolution: relax.Call, weight: relax.Expr, padding: Sequence[int]) -> relax.Call:
    """The call that stands for a Winograd convolution.

    `weight` is already transformed: (tile + 2)² by input channels by output channels.
    """
    axes = Axes.parse(convolution.attrs.data_layout, "N", "C")
    settings = relax.ShapeExpr([axes.outer, axes.channel, *axes.spatial, *padding])
    return relax.call_dps_packed(PLACEHOLDER, [convolution.args[0], weight, settings], convolution.ty)


class Winograd(GemmAnchor):
    family = "winograd"

    def __init__(self, call: relax.Call) -> None:
        data, weight, settings = call.args[1].fields
        super().__init__(call, [data, weight])
        outer, channel, y, x, *self._padding = (int(value) for value in settings.values)
        self._axes = Axes(outer, channel, (y, x))
        self.channel_axis = channel
        points, inputs, outputs = shape_of(weight)
        self._span = math.isqrt(points)
        self.tile = self._span - WINDOW + 1
        self._tiles = [self.shape[outer], *(ceil_div(self.shape[axis], self.tile) for axis in (y, x))]
        self.gemm_shape = GemmShape(points, math.prod(self._tiles), outputs, inputs)

    def layouts(self, operands: Sequence[Operand]) -> tuple[Layout, Layout]:
        return Layout(32), operands[1].layout(2, 1)

    def emit(self, operands: Sequence[Operand], result: Result, config: GemmConfig) -> None:
        """Emit the convolution in equal chunks of tiles, so that its scratch always fits a binding."""
        shape = self.gemm_shape
        tile_bytes = _FLOAT_BYTES * shape.batch * round_up(max(shape.channels, shape.n), LANES)
        max_tiles = max(1, MAX_SCRATCH_BYTES // tile_bytes)
        chunks = fixed(ceil_div(shape.m, max_tiles))
        is_whole = isinstance(chunks, int) and chunks == 1
        chunk = replace(
            shape, m=shape.m if is_whole else fixed(ceil_div(shape.m, tirx.max(index(chunks), 1)))
        )
        with nullcontext(0) if is_whole else serial(chunks) as step:
            self._emit_chunk(operands, result, config, chunk, step * chunk.m)

    def _emit_chunk(
        self, operands: Sequence[Operand], result: Result, config: GemmConfig, shape: GemmShape, first: Expr
    ) -> None:
        data, weight = operands
        sizes = [[shape.batch, shape.m, round_up(channels, LANES)] for channels in (shape.channels, shape.n)]
        patches, products = (scratch(size, self.dtype) for size in sizes)
        product = Result.plain(products, sizes[1])
        a_layout, b_layout = self.layouts(operands)
        threads = min(config.threads, 64)

        def read_a(patch: Operand, point: Expr, m: Expr, _tap: Expr, k: Expr) -> Expr:
            return patch.load_or_zero([point, m, k], 2)

        def read_b(weight: Operand, point: Expr, n: Expr, _tap: Expr, k: Expr) -> Expr:
            return weight.load_or_zero([point, k, n], 1, 2)

        def store(point: Expr, m: Expr, n: Expr, value: Callable[[Expr], Expr], width: int) -> None:
            product.store_vector([point, m, n], 2, value, width)

        self._transform_input(data, patches, threads, shape, first)
        a, b = Matrix(buffer_operand(patches, sizes[0]), a_layout, read_a), Matrix(weight, b_layout, read_b)
        emit_gemm(Gemm(shape, a, b, self.operand_types, self.dtype, store), config)
        self._transform_output(products, result, threads, shape, first)

    def _transform_input(
        self, data: Operand, patches: Buffer, threads: int, shape: GemmShape, first: Expr
    ) -> None:
        axes = self._axes
        with thread_for_each([shape.m, round_up(shape.channels, LANES)], threads) as (m, channel):
            # Rows past the last tile repeat it, and are never stored.
            image, *tile = unravel(tirx.min(first + m, index(self.gemm_shape.m) - 1), self._tiles)

            def pixel(y: Expr, x: Expr) -> Expr:
                places = [
                    t * self.tile + i - pad for t, i, pad in zip(tile, (y, x), self._padding, strict=True)
                ]
                tests = [is_inside(places, [data.shape[axis] for axis in axes.spatial])]
                return data.load_or_zero(axes.place(image, channel, places), axes.channel, only_if=tests)

            patch = _transform(transforms(self.tile)[2], self.dtype, pixel)
            with unrolled(self._span, self._span) as (y, x):
                assign(patches, [y * self._span + x, m, channel], patch[y, x])

    def _transform_output(
        self, products: Buffer, result: Result, threads: int, shape: GemmShape, first: Expr
    ) -> None:
        axes = self._axes
        with (
            thread_for_each([shape.m, round_up(shape.n, LANES)], threads) as (m, channel),
            when(first + m < self.gemm_shape.m),
        ):
            image, *tile = unravel(first + m, self._tiles)
            pixels = _transform(
                transforms(self.tile)[0], self.dtype, lambda y, x: products[y * self._span + x, m, channel]
            )
            with unrolled(self.tile, self.tile) as (y, x):
                places = [t * self.tile + i for t, i in zip(tile, (y, x), strict=True)]
                with when(is_inside(places, [self.shape[axis] for axis in axes.spatial])):
                    at = axes.place(image, channel, places)
                    result.store_vector(at, axes.channel, lambda _: pixels[y, x], width=1)

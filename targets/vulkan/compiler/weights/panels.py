"""The order in which a weight is stored: in panels of output channels that lie side by side."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tvm import te, tirx

from relax_passes.ir.sizes import replaced
from targets.vulkan.compiler.kernels.operands import Indices
from targets.vulkan.compiler.kernels.tir import LANES, Expr, ceil_div, round_up


@dataclass(frozen=True)
class Panels:
    """The packed layout [panel, other axes, K, column within the panel, inner]. `inner` runs along K."""

    shape: tuple[int, ...]
    n_axis: int
    k_axis: int
    pads_k: bool
    widest: int
    k_per_load: int

    @property
    def _width(self) -> int:
        return min(self.widest, round_up(self.shape[self.n_axis], 2 * LANES))

    @property
    def _middle(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis not in (self.n_axis, self.k_axis)] + [
            self.k_axis
        ]

    @property
    def padded_shape(self) -> list[int]:
        padded = replaced(self.shape, self.n_axis, round_up(self.shape[self.n_axis], self._width))
        if self.pads_k:
            padded[self.k_axis] = round_up(self.shape[self.k_axis], max(LANES, self.k_per_load))
        return padded

    def pack(self, step: int, inner: int, element: Callable[[Indices, Expr], Expr]) -> te.Tensor:
        """The packed tensor, with `inner` entries per `step` elements of K.

        `element` takes the indices at which the step starts, and the inner index.
        """

        def entry(panel: tirx.Var, *rest: tirx.Var) -> Expr:
            *middle, column, position = rest
            at = {**dict(zip(self._middle, middle, strict=True)), self.n_axis: panel * self._width + column}
            at[self.k_axis] *= step
            return element([at[axis] for axis in range(len(self.shape))], position)

        sizes = replaced(self.padded_shape, self.k_axis, ceil_div(self.padded_shape[self.k_axis], step))
        shape = [
            sizes[self.n_axis] // self._width,
            *(sizes[axis] for axis in self._middle),
            self._width,
            inner,
        ]
        return te.compute(shape, lambda *at: entry(*at), name="packed")

    def load(self, packed: te.Tensor, step: int, at: Indices, position: Expr) -> Expr:
        at, column = replaced(at, self.k_axis, at[self.k_axis] // step), at[self.n_axis]
        return packed(
            column // self._width, *(at[axis] for axis in self._middle), column % self._width, position
        )

    def along_k(self, at: Indices, offset: Expr) -> list[Expr]:
        return replaced(at, self.k_axis, at[self.k_axis] + offset)

    def or_zero(self, at: Indices, value: Expr) -> Expr:
        """`value`, or zero where `at` is in the padding."""
        inside = tirx.all(*(position < size for position, size in zip(at, self.shape, strict=True)))
        return tirx.if_then_else(inside, value, tirx.const(0, value.ty))

"""The order in which a weight is stored: in panels of output channels that lie side by side."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvm import te, tirx

from relax_passes.ir.sizes import replaced
from targets.vulkan.compiler.kernels.operands import Indices
from targets.vulkan.compiler.kernels.tir import LANES, Expr, ceil_div, round_up


class Panels:
    """The packed layout [panel, other axes, K, column within the panel, inner]. `inner` runs along K."""

    def __init__(
        self, shape: Sequence[int], n_axis: int, k_axis: int, pads_k: bool, widest: int, k_per_load: int
    ) -> None:
        self.shape, self._n_axis, self.k_axis, self.k_per_load = shape, n_axis, k_axis, k_per_load
        self._width = min(widest, round_up(shape[n_axis], 2 * LANES))
        self._middle = [axis for axis in range(len(shape)) if axis not in (n_axis, k_axis)] + [k_axis]
        self.padded_shape = replaced(shape, n_axis, round_up(shape[n_axis], self._width))
        if pads_k:
            self.padded_shape[k_axis] = round_up(shape[k_axis], max(LANES, k_per_load))

    def pack(self, step: int, inner: int, element: Callable[[Indices, Expr], Expr]) -> te.Tensor:
        """The packed tensor, with `inner` entries per `step` elements of K.

        `element` takes the indices at which the step starts, and the inner index.
        """

        def entry(panel: tirx.Var, *rest: tirx.Var) -> Expr:
            *middle, column, position = rest
            at = {**dict(zip(self._middle, middle, strict=True)), self._n_axis: panel * self._width + column}
            at[self.k_axis] *= step
            return element([at[axis] for axis in range(len(self.shape))], position)

        sizes = replaced(self.padded_shape, self.k_axis, ceil_div(self.padded_shape[self.k_axis], step))
        shape = [
            sizes[self._n_axis] // self._width,
            *(sizes[axis] for axis in self._middle),
            self._width,
            inner,
        ]
        return te.compute(shape, lambda *at: entry(*at), name="packed")

    def load(self, packed: te.Tensor, step: int, at: Indices, position: Expr) -> Expr:
        at, column = replaced(at, self.k_axis, at[self.k_axis] // step), at[self._n_axis]
        return packed(
            column // self._width, *(at[axis] for axis in self._middle), column % self._width, position
        )

    def along_k(self, at: Indices, offset: Expr) -> list[Expr]:
        return replaced(at, self.k_axis, at[self.k_axis] + offset)

    def or_zero(self, at: Indices, value: Expr) -> Expr:
        """`value`, or zero where `at` is in the padding."""
        inside = tirx.all(*(position < size for position, size in zip(at, self.shape, strict=True)))
        return tirx.if_then_else(inside, value, tirx.const(0, value.ty))

"""The order in which a weight is stored: in panels of output channels that lie side by side."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvm import te, tirx

from relax_passes.ir.sizes import replaced
from targets.vulkan.compiler.kernels.operands import Indices
from targets.vulkan.compiler.kernels.tir import LANES, Expr, ceil_div, round_up


class Panels:
    """[panel, other axes, depth, column within the panel, inner]. `inner` runs along the depth."""

    def __init__(
        self, shape: Sequence[int], columns: int, depth: int, pads_depth: bool, widest: int, together: int
    ) -> None:
        self.shape, self._columns, self.depth, self.together = shape, columns, depth, together
        self._width = min(widest, round_up(shape[columns], 2 * LANES))
        self._middle = [axis for axis in range(len(shape)) if axis not in (columns, depth)] + [depth]
        self.padded_shape = replaced(shape, columns, round_up(shape[columns], self._width))
        if pads_depth:
            self.padded_shape[depth] = round_up(shape[depth], max(LANES, together))

    def pack(self, step: int, inner: int, element: Callable[[Indices, Expr], Expr]) -> te.Tensor:
        """One for each `step` along the depth. `element` takes where that starts, and the inner index."""

        def entry(panel: tirx.Var, *rest: tirx.Var) -> Expr:
            *middle, column, position = rest
            at = {**dict(zip(self._middle, middle, strict=True)), self._columns: panel * self._width + column}
            at[self.depth] *= step
            return element([at[axis] for axis in range(len(self.shape))], position)

        sizes = replaced(self.padded_shape, self.depth, ceil_div(self.padded_shape[self.depth], step))
        shape = [
            sizes[self._columns] // self._width,
            *(sizes[axis] for axis in self._middle),
            self._width,
            inner,
        ]
        return te.compute(shape, lambda *at: entry(*at), name="packed")

    def load(self, packed: te.Tensor, step: int, at: Indices, position: Expr) -> Expr:
        at, column = replaced(at, self.depth, at[self.depth] // step), at[self._columns]
        return packed(
            column // self._width, *(at[axis] for axis in self._middle), column % self._width, position
        )

    def later(self, at: Indices, offset: Expr) -> list[Expr]:
        return replaced(at, self.depth, at[self.depth] + offset)

    def or_zero(self, at: Indices, value: Expr) -> Expr:
        """Zero where `at` is in the padding."""
        inside = tirx.all(*(position < size for position, size in zip(at, self.shape, strict=True)))
        return tirx.if_then_else(inside, value, tirx.const(0, value.ty))

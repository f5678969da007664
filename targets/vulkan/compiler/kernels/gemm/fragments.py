"""Typed operations on fragments, the matrices that a subgroup holds and multiplies on tensor cores."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from tvm import tirx
from tvm.script.ir_builder import tirx as T

from targets.vulkan.compiler.kernels.gemm.tiles import Tile
from targets.vulkan.compiler.kernels.tir import Expr
from targets.vulkan.device.info import MmaShape


@dataclass(frozen=True)
class Fragment:
    """A cooperative matrix variable. Which thread holds which element is up to the driver."""

    shape: MmaShape
    use: Literal["A", "B", "Accumulator"]
    name: str
    # Tells apart the fragments of one name. It must be constant once loops are unrolled.
    number: Expr = 0

    @property
    def _reference(self) -> list[Expr]:
        return [self.use, self.name, self.number]

    def _call(self, operation: str, *arguments: Expr, dtype: str = "int32") -> Expr:
        return tirx.call_extern(dtype, f"fragment_{operation}", *self.shape, *self._reference, *arguments)

    def fill(self, value: float) -> None:
        T.evaluate(self._call("fill", tirx.const(value, self.shape.accumulator)))

    def load(self, tile: Tile, row: Expr, column: Expr) -> None:
        """Load the fragment from a tile. B's tile is N by K, so that both operands are read along K."""
        T.evaluate(self._call("load", tirx.address_of(tile.word(row, column)), tile.pitch, self.use == "B"))

    def load_column(self, vector: Tile, first: Expr) -> None:
        """Fill each row with one element of a tile's first line. A stride of 0 repeats the column."""
        T.evaluate(self._call("load", tirx.address_of(vector.word(0, first)), 0, True))

    def store(self, tile: Tile, row: Expr, column: Expr) -> None:
        T.evaluate(self._call("store", tirx.address_of(tile.word(row, column)), tile.pitch, False))

    def mma(self, a: Fragment, b: Fragment) -> None:
        """Add `a · b`."""
        T.evaluate(self._call("mma", *a._reference, *b._reference))

    def map(self, function: Callable[..., Expr], *others: Fragment) -> None:
        """Replace each element by a function of it, and of those at its place in other accumulators."""
        elements = (each._call("element", dtype=self.shape.accumulator) for each in (self, *others))
        T.evaluate(self._call("map", function(*elements)))

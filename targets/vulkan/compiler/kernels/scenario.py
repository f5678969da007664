"""What a kernel's config is chosen for: a device, a guess at each symbolic size, and the operands."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import tvm
import tvm_ffi
from tvm import relax

from relax_passes.ir.exprs import shape_of, substitute, variables
from relax_passes.ir.search import find_all
from targets.vulkan.compiler.kernels.operands import Operand
from targets.vulkan.compiler.kernels.tir import Expr, fixed, index
from targets.vulkan.device.info import DeviceInfo

_USUAL_SIZE = 128
# Enough for the sides of a full HD frame.
_LARGE_SIZE = 2048


@dataclass(frozen=True)
class SizeHints:
    """A typical value for each symbolic size, by name. Hints never change an answer."""

    values: Mapping[str, int] = field(default_factory=dict)
    _evaluated: dict[tvm_ffi.StructuralKey, int] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @classmethod
    def for_inputs(cls, inputs: Iterable[relax.Var], given: Mapping[str, int] | None) -> SizeHints:
        """The hints for a function's inputs.

        A symbolic leading size counts as a batch of 1, unless it is the only symbolic size of a matrix or
        vector.
        """
        batches = {}
        for shape in filter(None, (shape_of(tensor.ty) for tensor in inputs)):
            first, *rest = shape
            if isinstance(first, relax.Var) and (len(rest) > 1 or variables(rest)):
                batches[first.name] = 1
        return cls({**batches, **(given or {})})

    def of_symbol(self, name: str) -> int:
        return self.values.get(name, _USUAL_SIZE)

    def largest(self, name: str) -> int:
        """The largest value that a symbol is expected to take. Tensors are paged for up to this."""
        typical = self.of_symbol(name)
        return max(2 * typical, _LARGE_SIZE if typical >= _USUAL_SIZE else 0)

    def with_large_differences(self, sizes: Any) -> SizeHints:
        """The hints, with `b` as 1 wherever `sizes` have an `a - b` that they would make zero.

        A signed number that is read from data is such a difference.
        """
        subtracted = [
            each.b.name
            for each in find_all(sizes, tvm.tirx.Sub)
            if isinstance(each.a, relax.Var) and isinstance(each.b, relax.Var)
            if self.of_symbol(each.a.name) == self.of_symbol(each.b.name)
        ]
        return SizeHints({**dict.fromkeys(subtracted, 1), **self.values}) if subtracted else self

    def substituted(self, size: Expr) -> Expr:
        known = {
            symbol: index(self.of_symbol(symbol.name)).astype(str(symbol.ty)) for symbol in variables(size)
        }
        return tvm.sym.Analyzer().simplify(substitute(size, known))

    def of(self, size: Expr) -> int:
        if isinstance(size := fixed(size), int):
            return size
        if isinstance(size, relax.Var):
            return self.of_symbol(size.name)
        if (key := tvm_ffi.StructuralKey(size)) not in self._evaluated:
            self._evaluated[key] = max(1, getattr(self.substituted(size), "value", _USUAL_SIZE))
        return self._evaluated[key]

    def format_values(self, sizes: Any) -> str:
        """A signature's suffix: the typical values of the symbols in `sizes`, if there are any."""
        names = sorted({symbol.name for symbol in variables(sizes)})
        return f" at {', '.join(f'{name}={self.of_symbol(name)}' for name in names)}" if names else ""


@dataclass(frozen=True)
class Scenario:
    device: DeviceInfo
    hints: SizeHints
    operands: Sequence[Operand]
    # Whether split-K and split-KV are allowed. They are not for unbounded sizes, where the partial results
    # could outgrow a binding.
    may_split: bool = True

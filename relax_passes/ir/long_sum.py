"""Keeps a long float sum from drifting, as it does once its terms are far smaller than its total."""

import math
from collections.abc import Iterator
from typing import Any

from tvm import tirx

from relax_passes.ir.exprs import Size
from relax_passes.ir.sizes import is_always
from relax_passes.ir.statements import Buffer, allocate, assign, unravel, variable, when

_BLOCK = 256
_SHORT = 4 * _BLOCK


class LongSum:
    """Blocked summation: a thread's accumulators are flushed to a second level after each block of terms.

    A short or integer sum is left alone.

    Compensated summation would be shorter, but drivers may simplify it away.
    """

    def __init__(self, accumulators: Buffer, terms: Size) -> None:
        self._accumulators = accumulators
        self._is_long = "float" in str(accumulators.dtype) and not is_always(terms <= _SHORT)
        if self._is_long:
            self._flushed = allocate("earlier", list(accumulators.shape), str(accumulators.dtype))
            self._count = variable(tirx.const(0, "int32"))
            for cell in self._cells():
                assign(self._flushed, cell, 0)

    def count_term(self) -> None:
        if self._is_long:
            assign(self._count, [0], self._count[0] + 1)
            with when((self._count[0] & (_BLOCK - 1)).equal(0)):
                for cell in self._cells():
                    assign(self._flushed, cell, self.total(*cell))
                    assign(self._accumulators, cell, 0)

    def total(self, *cell: Any) -> Any:
        return self._flushed[cell] + self._accumulators[cell] if self._is_long else self._accumulators[cell]

    def finish(self) -> None:
        """Leave the totals in the accumulators."""
        for cell in self._cells() if self._is_long else ():
            assign(self._accumulators, cell, self.total(*cell))

    def _cells(self) -> Iterator[list[int]]:
        shape = [int(size) for size in self._accumulators.shape]
        return (unravel(flat, shape) for flat in range(math.prod(shape)))

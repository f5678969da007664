"""Matrix multiplication with NumPy's rules for batches and vectors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tvm import relax

from relax_passes.operators.compute import wide_type
from targets.vulkan.kernels.family import shape_of
from targets.vulkan.kernels.gemm import Gemm, GemmConfig, GemmShape
from targets.vulkan.kernels.gemm_configs import GemmAnchor
from targets.vulkan.kernels.operands import Operand, Result
from targets.vulkan.kernels.tir import Expr, unravel


class Matmul(GemmAnchor):
    family = "matmul"

    def __init__(self, call: relax.Call) -> None:
        super().__init__(call, call.args)
        left, right = map(shape_of, call.args)
        # Where the right side has no batch, all the left side's batches are rows of one product.
        row_axes = len(left) - 1 if len(right) == 2 else min(1, len(left) - 1)
        batch_axes = len(self.shape) - 1 - row_axes
        self._batch_sizes, self._row_sizes = self.shape[:batch_axes], self.shape[batch_axes:-1]
        self.gemm_shape = GemmShape(
            math.prod(self._batch_sizes), math.prod(self._row_sizes), right[-1], left[-1]
        )

    @classmethod
    def match(cls, call: relax.Call) -> Matmul | None:
        return cls(call) if len(shape_of(call.args[1])) >= 2 else None

    def emit(self, operands: Sequence[Operand], result: Result, config: GemmConfig) -> None:
        left, right = operands

        def leading(batch: Expr, m: Expr) -> list[Expr]:
            return unravel(batch, self._batch_sizes) + unravel(m, self._row_sizes)

        def a(batch: Expr, m: Expr, _tap: Expr, k: Expr) -> Expr:
            return left.load_or_zero([*left.broadcast([*leading(batch, m), k])[:-1], k], -1)

        def b(batch: Expr, _tap: Expr, k: Expr, n: Expr) -> Expr:
            batches = right.broadcast([*unravel(batch, self._batch_sizes), k, n])[:-2]
            return right.load_or_zero([*batches, k, n], -2, -1)

        def store(batch: Expr, m: Expr, n: Expr, value: Callable[[Expr], Expr]) -> None:
            result.store_vector([*leading(batch, m), n], len(self.shape) - 1, value, config.width)

        self.emit_product(Gemm(self.gemm_shape, wide_type(self.dtype), a, b, store), config)

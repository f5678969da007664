"""Matrix multiplication with NumPy's rules for batches and vectors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tvm import relax

from targets.vulkan.compiler.kernels.family import shape_of
from targets.vulkan.compiler.kernels.gemm.anchor import GemmAnchor
from targets.vulkan.compiler.kernels.gemm.config import GemmConfig
from targets.vulkan.compiler.kernels.gemm.problem import GemmShape, Matrix
from targets.vulkan.compiler.kernels.operands import Layout, Operand, Result
from targets.vulkan.compiler.kernels.tir import Expr, unravel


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

    def layouts(self, operands: Sequence[Operand]) -> tuple[Layout, Layout]:
        left, right = operands[:2]
        return left.layout(-2 if self._row_sizes else None, -1), right.layout(-1, -2)

    def emit(self, operands: Sequence[Operand], result: Result, config: GemmConfig) -> None:
        def leading(batch: Expr, m: Expr) -> list[Expr]:
            return unravel(batch, self._batch_sizes) + unravel(m, self._row_sizes)

        def read_a(left: Operand, batch: Expr, m: Expr, _tap: Expr, k: Expr) -> Expr:
            return left.load_or_zero([*left.broadcast([*leading(batch, m), k])[:-1], k], -1)

        def read_b(right: Operand, batch: Expr, n: Expr, _tap: Expr, k: Expr) -> Expr:
            batches = right.broadcast([*unravel(batch, self._batch_sizes), k, n])[:-2]
            return right.load_or_zero([*batches, k, n], -2, -1)

        def store(batch: Expr, m: Expr, n: Expr, value: Callable[[Expr], Expr], width: int) -> None:
            result.store_vector([*leading(batch, m), n], len(self.shape) - 1, value, width)

        a, b = map(Matrix, operands, self.layouts(operands), (read_a, read_b))
        self.emit_product(a, b, store, result, config)

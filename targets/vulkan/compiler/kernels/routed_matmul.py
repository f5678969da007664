"""A mixture of experts' product, as a batch of GEMVs that each read the matrix that their row chose."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvm import relax

from relax_passes.ir.compute import clamped, int64
from targets.vulkan.compiler.kernels.family import shape_of
from targets.vulkan.compiler.kernels.gemm.anchor import GemmAnchor
from targets.vulkan.compiler.kernels.gemm.config import GemmConfig
from targets.vulkan.compiler.kernels.gemm.problem import GemmShape, Matrix
from targets.vulkan.compiler.kernels.operands import Layout, Operand, Result
from targets.vulkan.compiler.kernels.tir import Expr, unravel


class RoutedMatmul(GemmAnchor):
    family = "routed_matmul"

    def __init__(self, call: relax.Call, inputs: Sequence[relax.Expr]) -> None:
        super().__init__(call, inputs)
        tokens, slots, width = self.shape
        self._experts, _, depth = shape_of(inputs[1])
        self.gemm_shape = GemmShape(tokens * slots, 1, width, depth)

    def typical_integers(self) -> dict[relax.Expr, Expr]:
        return {self.inputs[2]: 0}

    def layouts(self, operands: Sequence[Operand]) -> tuple[Layout, Layout]:
        return operands[0].layout(None, -1), operands[1].layout(1, 2)

    def emit(self, operands: Sequence[Operand], result: Result, config: GemmConfig) -> None:
        def token_and_slot(batch: Expr) -> list[Expr]:
            return unravel(batch, self.shape[:2])

        def read_a(rows: Operand, batch: Expr, _m: Expr, _tap: Expr, k: Expr) -> Expr:
            return rows.load_or_zero([*rows.broadcast([*token_and_slot(batch), k])[:-1], k], -1)

        def read_b(matrices: Operand, batch: Expr, n: Expr, _tap: Expr, k: Expr) -> Expr:
            expert = clamped(int64(operands[2].load(token_and_slot(batch))), 0, self._experts - 1)
            return matrices.load_or_zero([expert, n, k], 1, 2)

        def store(batch: Expr, _m: Expr, n: Expr, value: Callable[[Expr], Expr], width: int) -> None:
            result.store_vector([*token_and_slot(batch), n], 2, value, width)

        a, b = map(Matrix, operands, self.layouts(operands), (read_a, read_b))
        self.emit_product(a, b, store, result, config)

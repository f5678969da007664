"""A matmul of one row, as in decoding, that takes over an RMS norm of its input or slices of its result."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tvm import relax

from relax_passes.ir.exprs import is_one
from relax_passes.ir.sizes import is_fixed
from targets.vulkan.compiler.kernels.family import Anchor, dtype_of, shape_of
from targets.vulkan.compiler.kernels.gemm.config import GemmConfig
from targets.vulkan.compiler.kernels.gemm.fused_gemv import FusedGemv, Lanes, RowNorm, emit_fused_gemv
from targets.vulkan.compiler.kernels.gemm.problem import Matrix
from targets.vulkan.compiler.kernels.matmul import Matmul
from targets.vulkan.compiler.kernels.operands import Operand, Result
from targets.vulkan.compiler.kernels.scenario import Scenario
from targets.vulkan.compiler.kernels.tir import Expr

# Every workgroup takes all of K, so a longer one is better split.
_MAX_K = 1 << 14


class SingleRowMatmul(Matmul):
    def __init__(self, call: relax.Call) -> None:
        super().__init__(call)
        # The first column of each slice that the epilogue is given, and the epsilon of a fused norm.
        self._starts: Sequence[int] = (0,)
        self._epsilon: float | None = None

    @classmethod
    def of(cls, anchor: Anchor[GemmConfig] | None, call: relax.Call) -> SingleRowMatmul | None:
        """The anchor of `call` in this form, if it has one."""
        if isinstance(anchor, cls):
            return anchor
        if type(anchor) is not Matmul or anchor.dtype != "float32" or len(shape_of(call.args[1])) != 2:
            return None
        shape = anchor.gemm_shape
        is_short = is_fixed(shape.n, shape.channels) and shape.channels <= _MAX_K
        return cls(call) if is_short and is_one(shape.m) else None

    def with_slices(self, starts: Sequence[int], width: int) -> SingleRowMatmul:
        sliced = copy.copy(self)
        sliced._starts = starts
        sliced.shape = [*self.shape[:-1], width]
        sliced.gemm_shape = replace(self.gemm_shape, n=width)
        return sliced

    def with_norm(self, norm: relax.Call) -> SingleRowMatmul:
        """The anchor that reads the input and the scale of `norm`, whose result is this one's row."""
        normed = copy.copy(self)
        normed.inputs = [norm.args[0], self.inputs[1], norm.args[1]]
        normed._epsilon = float(norm.attrs.epsilon)
        return normed

    @property
    def flops(self) -> Expr:
        return super().flops * len(self._starts)

    def configs(self, scenario: Scenario) -> Sequence[GemmConfig]:
        is_gemv = (
            config for config in super().configs(scenario) if not config.stages and config.block_m == 1
        )
        return list(dict.fromkeys(replace(config, split_k=1) for config in is_gemv))

    def emit(self, operands: Sequence[Operand], result: Result, config: GemmConfig) -> None:
        row, weight = operands[:2]

        def element(k: Expr) -> Expr:
            return row.load_or_zero([*[0] * (len(row.shape) - 1), k], -1).astype("float32")

        def read_a(_row: Operand, _batch: Expr, _m: Expr, _tap: Expr, k: Expr) -> Expr:
            return element(k) * operands[2].load_or_zero([k], 0).astype("float32") if norm else element(k)

        def read_b(start: int, part: Operand, _batch: Expr, n: Expr, _tap: Expr, k: Expr) -> Expr:
            return part.load_or_zero([k, start + n], 0, 1)

        def store(column: Expr, vectors: Sequence[Lanes], width: int) -> None:
            at = [*[0] * (len(self.shape) - 1), column]
            result.store_vector(at, len(at) - 1, vectors[0], width, vectors[1:])

        norm = None if self._epsilon is None else RowNorm(element, self._epsilon)
        a_layout, b_layout = self.layouts(operands)
        slices = [Matrix(weight, b_layout, partial(read_b, start)) for start in self._starts]
        emit_fused_gemv(
            FusedGemv(self.gemm_shape, Matrix(row, a_layout, read_a), slices, norm, store), config
        )


def is_norm_of_one_row(op: str, call: relax.Call) -> bool:
    """Whether `with_norm` takes this call of the operator `op`."""
    if op != "nn.rms_norm" or not isinstance(getattr(call.ty, "shape", None), relax.ShapeExpr):
        return False
    *rows, length = shape_of(call)
    is_one_row = all(map(is_one, rows)) and is_fixed(length) and length <= _MAX_K
    axes = [int(axis) % (len(rows) + 1) for axis in call.attrs.axes]
    return is_one_row and axes == [len(rows)] and dtype_of(call) == "float32"

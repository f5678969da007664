"""The base class of the operators that lower to one GEMM."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence

from relax_passes.ir.compute import wide_type
from targets.vulkan.compiler.kernels.family import Anchor, dtype_of
from targets.vulkan.compiler.kernels.gemm import search_space
from targets.vulkan.compiler.kernels.gemm.config import GemmConfig
from targets.vulkan.compiler.kernels.gemm.cost_model import GemmWorkload
from targets.vulkan.compiler.kernels.gemm.cpu_configs import cpu_configs
from targets.vulkan.compiler.kernels.gemm.kernel import emit_gemm
from targets.vulkan.compiler.kernels.gemm.mma import BYTE_TYPES
from targets.vulkan.compiler.kernels.gemm.problem import Gemm, GemmShape, Matrix
from targets.vulkan.compiler.kernels.operands import Layout, Operand, Result
from targets.vulkan.compiler.kernels.scenario import Scenario
from targets.vulkan.compiler.kernels.tir import Expr, fixed, symbolic_product
from targets.vulkan.device.info import DeviceClass

# Fewer channels than this would mostly be padding in a vector of words, and are multiplied byte by byte.
_MIN_BYTE_CHANNELS = 16


class GemmAnchor(Anchor[GemmConfig]):
    gemm_shape: GemmShape

    @property
    def flops(self) -> Expr:
        shape = self.gemm_shape
        return 2 * shape.batch * shape.m * shape.n * shape.channels * shape.taps

    @property
    def varying_size(self) -> Expr:
        return symbolic_product([self.gemm_shape.batch, self.gemm_shape.m, self.gemm_shape.n])

    @property
    def operand_types(self) -> tuple[str, str]:
        """The types in which A and B are multiplied.

        Float16 and 8-bit operands keep theirs, and others take the accumulators' type.
        """
        a, b = map(dtype_of, self.inputs[:2])
        dtype = wide_type(self.dtype)
        channels = fixed(self.gemm_shape.channels)
        is_long = not isinstance(channels, int) or channels >= _MIN_BYTE_CHANNELS
        are_bytes = a in BYTE_TYPES and b in BYTE_TYPES and dtype == "int32" and is_long
        return (a, b) if are_bytes or (a == b == "float16" and dtype == "float32") else (dtype, dtype)

    @property
    def multiplies_halves(self) -> bool:
        return self.operand_types[0] == "float16"

    @property
    def may_use_tensor_cores(self) -> bool:
        return self.operand_types[0] in ("float16", *BYTE_TYPES)

    @abstractmethod
    def layouts(self, operands: Sequence[Operand]) -> tuple[Layout, Layout]:
        """How A and B lie in memory."""

    def emit_product(
        self, a: Matrix, b: Matrix, store: Callable[..., None], result: Result, config: GemmConfig
    ) -> None:
        types = self.operand_types, wide_type(self.dtype)
        emit_gemm(Gemm(self.gemm_shape, a, b, *types, store, result.stored_bits), config)

    def workload(self, scenario: Scenario) -> GemmWorkload:
        shape = self.gemm_shape
        batch, m, n, channels = map(scenario.hints.of, (shape.batch, shape.m, shape.n, shape.channels))
        a, b = self.layouts(scenario.operands)
        return GemmWorkload(
            batch, m, n, channels, shape.taps, a, b, self.operand_types, wide_type(self.dtype)
        )

    def configs(self, scenario: Scenario) -> Sequence[GemmConfig]:
        if scenario.device.device_class == DeviceClass.CPU:
            return cpu_configs(self.workload(scenario), scenario.device)
        ranked = search_space.ranked(self.workload(scenario), scenario.device)
        return [config for config in ranked if scenario.may_split or config.split_k == 1]

    def cycles(self, config: GemmConfig, scenario: Scenario) -> float:
        return search_space.estimate(self.workload(scenario), config, scenario.device)

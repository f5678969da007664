"""The attention family."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tvm import relax

from relax_passes.ir.compute import wide_type
from relax_passes.ir.exprs import same_size
from relax_passes.operators.attention import Attention
from targets.vulkan.compiler.kernels.attention import cost_model
from targets.vulkan.compiler.kernels.attention.config import AttentionConfig
from targets.vulkan.compiler.kernels.attention.flash import emit_flash, layouts
from targets.vulkan.compiler.kernels.attention.per_thread import emit_per_thread
from targets.vulkan.compiler.kernels.attention.problem import AttentionProblem, AttentionShape
from targets.vulkan.compiler.kernels.family import Anchor, dtype_of, shape_of, simd_lanes
from targets.vulkan.compiler.kernels.operands import Operand, Result
from targets.vulkan.compiler.kernels.scenario import Scenario
from targets.vulkan.compiler.kernels.tir import Expr, symbolic_product
from targets.vulkan.device.info import DeviceClass

# A wider head fits neither shared memory nor a thread's registers.
_MAX_HEAD_WIDTH = 256


class FusedAttention(Anchor[AttentionConfig]):
    family = "attention"

    def __init__(self, call: relax.Call, description: Attention, inputs: Sequence[relax.Expr]) -> None:
        super().__init__(call, inputs)
        batch, queries, heads, value_width = self.shape
        _, keys, key_heads, width = shape_of(inputs[1])
        heads_per_key = 1 if same_size(heads, key_heads) else heads // key_heads
        self._sizes = AttentionShape(batch, key_heads, heads_per_key, queries, keys, width, value_width)
        self._description = description

    @classmethod
    def match(
        cls, call: relax.Call, description: Attention, inputs: Sequence[relax.Expr]
    ) -> FusedAttention | None:
        anchor = cls(call, description, inputs)
        widths = anchor._sizes.width, anchor._sizes.value_width
        return anchor if all(isinstance(n, int) and n <= _MAX_HEAD_WIDTH for n in widths) else None

    @property
    def flops(self) -> Expr:
        sizes = self._sizes
        return 2 * sizes.batch * sizes.key_heads * sizes.rows * sizes.keys * (sizes.width + sizes.value_width)

    @property
    def varying_size(self) -> Expr:
        return symbolic_product([self._sizes.batch, self._sizes.queries])

    @property
    def multiplies_halves(self) -> bool:
        are_halves = all(dtype_of(tensor) == "float16" for tensor in self.inputs[:3])
        return are_halves or self._description.multiplies_halves

    def typical_integers(self) -> dict[relax.Expr, Expr]:
        """The cache positions to time the kernel with, which are those of a full cache."""
        positions = self._description.split_operands(self.inputs)[-1]
        return {} if positions is None else {positions: self._sizes.keys - self._sizes.queries}

    def workload(self, scenario: Scenario) -> cost_model.AttentionWorkload:
        sizes, hints = self._sizes, scenario.hints
        problems, rows, keys = map(hints.of, (sizes.batch * sizes.key_heads, sizes.rows, sizes.keys))
        _, key_layout, value_layout = layouts(*scenario.operands[:3])
        return cost_model.AttentionWorkload(
            problems,
            rows,
            keys,
            sizes.width,
            sizes.value_width,
            key_layout,
            value_layout,
            self.multiplies_halves,
        )

    def configs(self, scenario: Scenario) -> Sequence[AttentionConfig]:
        device = scenario.device
        is_cpu = device.device_class == DeviceClass.CPU
        rows = simd_lanes(device) if is_cpu else 32
        per_thread = [AttentionConfig(rows, keys, workers_m=rows, staged=False) for keys in (8, 4, 16)]
        if is_cpu or wide_type(self.dtype) != "float32":
            return per_thread
        ranked = cost_model.ranked(self.workload(scenario), device)
        return [config for config in ranked if scenario.may_split or config.split_kv == 1] or per_thread

    def cycles(self, config: AttentionConfig, scenario: Scenario) -> float:
        return (
            cost_model.estimate(self.workload(scenario), config, scenario.device)
            if config.staged
            else math.inf
        )

    def emit(self, operands: Sequence[Operand], result: Result, config: AttentionConfig) -> None:
        description = self._description
        problem = AttentionProblem(
            self._sizes, description, *description.split_operands(operands), result, wide_type(self.dtype)
        )
        (emit_flash if config.staged else emit_per_thread)(problem, config)

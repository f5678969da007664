"""What every kernel family provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

from tvm import relax

from relax_passes.ir import compute
from relax_passes.ir.sizes import is_empty
from targets.vulkan.compiler.kernels.operands import Operand, Result
from targets.vulkan.compiler.kernels.scenario import Scenario
from targets.vulkan.compiler.kernels.tir import Expr
from targets.vulkan.device.info import DeviceInfo

Config = TypeVar("Config")
# The attribute of a family's function, whose buffers need no compaction.
SIZED_BUFFERS = "vulkan.sized_buffers"
# These aliases leave the names `sizes` and `dtype` free for variables.
shape_of = compute.sizes
dtype_of = compute.dtype


def has_known_layout(tensor: Any) -> bool:
    """Whether the tensor's dtype is known and its sizes are expressions, none of them the constant 0."""
    if not isinstance(tensor.ty, relax.TensorType) or not isinstance(tensor.ty.shape, relax.ShapeExpr):
        return False
    return bool(tensor.ty.dtype) and not is_empty(shape_of(tensor))


class Anchor(ABC, Generic[Config]):
    """The main operator of a kernel, to which its neighbours are fused. Each family is a subclass.

    A config is a frozen dataclass of plain values. Every config gives the same answers on any device
    that it fits, so that software drivers test the configs meant for GPUs.
    """

    family: ClassVar[str]
    # The axis of the result, and of the first input, that the family prefers stored last and padded.
    channel_axis: int | None = None

    def __init__(self, call: relax.Call, inputs: Sequence[relax.Expr]) -> None:
        self.inputs = list(inputs)
        self.shape = shape_of(call)
        self.dtype = dtype_of(call)

    @property
    def signature(self) -> str:
        """A key for tuning records, which is equal for operators that the same config suits."""
        shapes = " ".join(f"{dtype_of(tensor)}{shape_of(tensor)}" for tensor in self.inputs)
        return f"{self.family} {shapes} -> {self.shape}"

    @property
    def flops(self) -> Expr:
        return 0

    @property
    def multiplies_halves(self) -> bool:
        return False

    @property
    def may_use_tensor_cores(self) -> bool:
        return self.multiplies_halves

    def typical_integers(self) -> dict[relax.Expr, Expr]:
        """The values to time the kernel with, for integer inputs that decide how long it runs."""
        return {}

    def can_pack(self, axis: int) -> bool:
        """Whether the kernel can store its result with `axis` last and padded."""
        return axis == self.channel_axis

    @abstractmethod
    def configs(self, scenario: Scenario) -> Sequence[Config]:
        """The configs that fit the device and are worth timing, best first. The first is the default."""

    @property
    def varying_size(self) -> Expr:
        """The symbolic size on which the best config mostly depends, if the family has a cost model."""
        return 1

    def cycles(self, config: Config, scenario: Scenario) -> float:
        """The cycles that the cost model estimates.

        `config` may come from another scenario on the same device.
        """
        raise NotImplementedError

    @abstractmethod
    def emit(self, operands: Sequence[Operand], result: Result, config: Config) -> None:
        """Write the kernel into the open IR builder."""


def thread_limit(device: DeviceInfo) -> int:
    return min(device.max_invocations, device.max_workgroup_size[0])


def simd_lanes(device: DeviceInfo) -> int:
    """The threads that a CPU driver runs as one vector."""
    return max(4, device.subgroup_size)

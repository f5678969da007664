"""Subgroup operations: reductions and shuffles.

Kernels ask for these by `call_extern`.
"""

from __future__ import annotations

from collections.abc import Callable

from targets.vulkan.compiler.spirv.translator.allocations import Shared
from targets.vulkan.compiler.spirv.translator.interface import Interface
from targets.vulkan.compiler.spirv.translator.memory import barrier
from targets.vulkan.compiler.spirv.translator.sums import Sum
from targets.vulkan.compiler.spirv.writer.builder import Builder, Ref
from targets.vulkan.compiler.spirv.writer.grammar import BuiltIn, Op, Scope
from targets.vulkan.compiler.spirv.writer.values import Native, SpirvValue, constant
from targets.vulkan.device.info import Feature

_REDUCE = 0
REDUCTIONS: dict[str, tuple[Op, Callable[[SpirvValue, SpirvValue], SpirvValue]]] = {
    "workgroup_sum": (Op.GroupNonUniformFAdd, SpirvValue.__add__),
    "workgroup_max": (Op.GroupNonUniformFMax, SpirvValue.maximum),
}


class Subgroups:
    def __init__(self, builder: Builder, interface: Interface) -> None:
        self._builder = builder
        self._module = builder.module
        self._interface = interface
        self.scratch: list[Shared] = []

    def _word(self, value: int) -> Ref:
        return constant(self._builder, "uint32", value).ref

    def reduce(self, name: str, value: SpirvValue) -> SpirvValue:
        """Combine a float32 over the workgroup. All threads must call it, once, and all get the result."""
        builder = self._builder
        module = self._module
        op, combine = REDUCTIONS[name]
        module.require(Feature.SUBGROUP_ARITHMETIC, "a reduction across a subgroup")
        float32 = module.type("float32")
        int32 = module.type("int32")
        scope = self._word(Scope.Subgroup)
        partial = Shared(builder, "float32", self._interface.workgroup_size[0], 1)
        self.scratch.append(partial)
        own = Native(builder, "float32", builder.ordered(op, float32, scope, _REDUCE, value.ref))
        place = Sum.of(self._interface.builtin(BuiltIn.SubgroupId))
        elected = builder.ordered(Op.GroupNonUniformElect, module.type("bool"), scope)
        builder.branch(elected, lambda: partial.store(place, [own]))
        barrier(builder)

        total, counter = builder.variable(float32), builder.variable(int32)
        builder.effect(Op.Store, total, partial.load(Sum(builder, "int32", {}), None).ref)
        builder.effect(Op.Store, counter, module.constant("int32", 1))

        def position() -> SpirvValue:
            return Native(builder, "int32", builder.ordered(Op.Load, int32, counter, from_data=False))

        def running_total() -> SpirvValue:
            return Native(builder, "float32", builder.ordered(Op.Load, float32, total))

        builder.loop(
            lambda: (position() < self._interface.builtin(BuiltIn.NumSubgroups)).ref,
            lambda: builder.effect(
                Op.Store, total, combine(running_total(), partial.load(Sum.of(position()), None)).ref
            ),
            lambda: builder.effect(Op.Store, counter, (position() + 1).ref),
        )
        return running_total()

    def shuffle_xor(self, value: SpirvValue, mask: int) -> SpirvValue:
        """The value of the thread whose index differs from this one's in the bits of `mask`."""
        operands = self._word(Scope.Subgroup), value.ref, self._word(mask)
        shuffled = self._builder.ordered(
            Op.GroupNonUniformShuffleXor, self._module.type(value.dtype), *operands
        )
        return Native(self._builder, value.dtype, shuffled)

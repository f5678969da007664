"""What all buffers have in common: safe indices, atomics and barriers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from targets.vulkan.compiler.spirv.emulation.conversions import held_as
from targets.vulkan.compiler.spirv.translator.sums import Sum
from targets.vulkan.compiler.spirv.writer.builder import Builder, Ref
from targets.vulkan.compiler.spirv.writer.grammar import MemoryAccess, Op, Scope, Semantics
from targets.vulkan.compiler.spirv.writer.module import Module
from targets.vulkan.compiler.spirv.writer.values import Native, SpirvValue, as_bits, constant
from targets.vulkan.errors import UnsupportedError


def safe_index(index: Sum, guard: SpirvValue | None, length: SpirvValue) -> SpirvValue:
    """An index inside the array, even where the guard fails or the index came from data.

    Robust buffer access would not do: it lets a stray write land in a neighbouring tensor.
    """
    value = index.value()
    if index.from_data:
        value = as_bits(as_bits(value, "uint32").minimum(length - 1), "int32")
    return value if guard is None else value.where(guard, 0)


def shared_access(module: Module) -> list[int]:
    """The operands that mark an access as one that other threads may observe."""
    return [MemoryAccess.NonPrivatePointer] if module.has_vulkan_memory_model else []


def barrier(builder: Builder, covers_tensors: bool = False, scope: Scope = Scope.Workgroup) -> None:
    semantics = Semantics.AcquireRelease | Semantics.WorkgroupMemory
    if covers_tensors:
        semantics |= Semantics.UniformMemory
    if builder.module.has_vulkan_memory_model:
        semantics |= Semantics.MakeAvailable | Semantics.MakeVisible
    operands = (constant(builder, "uint32", n).ref for n in (scope, scope, semantics))
    builder.effect(Op.ControlBarrier, *operands)
    builder.known_contents.clear()


class Memory(ABC):
    """A flat array of `dtype` scalars. Indices count scalars and are int32."""

    def __init__(self, builder: Builder, dtype: str) -> None:
        self.builder = builder
        self.module = builder.module
        self.dtype = dtype
        self.held = held_as(dtype)

    @abstractmethod
    def load(self, index: Sum, guard: SpirvValue | None) -> SpirvValue:
        """Load one scalar. Where `guard` is false the index may be anything, and so may the result."""

    @abstractmethod
    def store(self, index: Sum, lanes: Sequence[SpirvValue]) -> None:
        """Store consecutive scalars."""

    def _atomic_pointer(self, index: Sum, dtype: str) -> tuple[Ref, Scope]:
        raise UnsupportedError("atomic_add needs a global or shared buffer. Use a plain addition here.")

    def _atomic(self, op: Op, dtype: str, pointer: Ref, scope: Scope, *operands: SpirvValue) -> SpirvValue:
        scope_id, relaxed = (constant(self.builder, "uint32", n).ref for n in (scope, Semantics.Relaxed))
        semantics = [relaxed] * (2 if op == Op.AtomicCompareExchange else 1)
        refs = (operand.ref for operand in operands)
        result = self.builder.ordered(op, self.module.type(dtype), pointer, scope_id, *semantics, *refs)
        return Native(self.builder, dtype, result)

    def atomic_add(self, index: Sum, amount: SpirvValue) -> SpirvValue:
        """Add atomically, and return the old value."""
        if self.dtype in ("int32", "uint32"):
            return self._atomic(Op.AtomicIAdd, self.dtype, *self._atomic_pointer(index, self.dtype), amount)
        if self.dtype != "float32":
            raise UnsupportedError(f"atomic_add on {self.dtype} has no Vulkan form. Use a 32-bit type.")
        builder, place = self.builder, self._atomic_pointer(index, "uint32")
        before = builder.variable(self.module.type("float32"))

        def exchange_failed() -> Ref:
            seen = self._atomic(Op.AtomicLoad, "uint32", *place)
            builder.effect(Op.Store, before, as_bits(seen, "float32").ref)
            total = as_bits(as_bits(seen, "float32") + amount, "uint32")
            return self._atomic(Op.AtomicCompareExchange, "uint32", *place, total, seen).ne(seen).ref

        builder.loop(exchange_failed, lambda: None)
        return Native(builder, "float32", builder.ordered(Op.Load, self.module.type("float32"), before))

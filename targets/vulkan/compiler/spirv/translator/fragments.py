"""Fragments: the cooperative matrices that a subgroup holds and multiplies on tensor cores.

Kernels ask for these operations by `call_extern`, through `kernels/gemm/fragments.py`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from targets.vulkan.compiler.spirv.translator.allocations import Shared
from targets.vulkan.compiler.spirv.translator.memory import shared_access
from targets.vulkan.compiler.spirv.translator.sums import Sum
from targets.vulkan.compiler.spirv.writer.builder import Builder, Ref
from targets.vulkan.compiler.spirv.writer.grammar import MatrixUse, Op, Scope, Storage
from targets.vulkan.compiler.spirv.writer.values import Native, SpirvValue, constant
from targets.vulkan.device.info import Feature, MmaShape

# Bits of the operands of a multiply-add that say which of A, B, the addend and the result are signed.
_SIGNED_A, _SIGNED_B, _SIGNED_ACCUMULATOR = 0b1, 0b10, 0b1100


class FragmentVariable(NamedTuple):
    """The key by which a kernel names one cooperative matrix variable."""

    shape: MmaShape
    use: MatrixUse
    name: str
    number: int

    @property
    def dtype(self) -> str:
        return self.shape[3 + self.use]  # type: ignore[return-value]


class Place(NamedTuple):
    """Where a matrix lies in shared memory. Positions and strides count words."""

    memory: Shared
    first: Sum
    stride: int
    is_column_major: bool


class Fragments:
    def __init__(self, builder: Builder) -> None:
        self._builder, self._module = builder, builder.module
        self.shape: MmaShape | None = None
        self._variables: dict[FragmentVariable, Ref] = {}
        # The index of each thread's current element, inside `map`.
        self._position: Ref | None = None

    def _word(self, value: int) -> Ref:
        return constant(self._builder, "uint32", value).ref

    def _component_type(self, dtype: str) -> int:
        if dtype.endswith("int8"):
            self._module.require(Feature.INT8, "a product of bytes on tensor cores")
            return self._module.declare_type(Op.TypeInt, 8, int(dtype == "int8"))
        return self._module.type(dtype)

    def _type(self, fragment: FragmentVariable) -> int:
        assert self.shape in (None, fragment.shape), "a kernel's record has room for one shape"
        m, n, k, *_ = self.shape = fragment.shape
        sizes = {MatrixUse.A: (m, k), MatrixUse.B: (k, n), MatrixUse.Accumulator: (m, n)}[fragment.use]
        operands = (self._word(number).id for number in (Scope.Subgroup, *sizes, fragment.use))
        component = self._component_type(fragment.dtype)
        return self._module.declare_type(Op.TypeCooperativeMatrixKHR, component, *operands)

    def _variable(self, fragment: FragmentVariable) -> Ref:
        if fragment not in self._variables:
            self._variables[fragment] = self._builder.variable(self._type(fragment))
        return self._variables[fragment]

    def _read(self, fragment: FragmentVariable) -> Ref:
        return self._builder.ordered(Op.Load, self._type(fragment), self._variable(fragment))

    def _write(self, fragment: FragmentVariable, op: Op, *operands: Ref | int) -> None:
        result = self._builder.ordered(op, self._type(fragment), *operands)
        self._builder.effect(Op.Store, self._variable(fragment), result)

    def _locate(self, place: Place) -> tuple[Ref, list[Ref | int]]:
        pointer, stride = place.memory.row_pointer(place.first, place.stride)
        return pointer, [self._word(place.is_column_major), self._word(stride), *shared_access(self._module)]

    def fill(self, fragment: FragmentVariable, value: SpirvValue) -> None:
        self._write(fragment, Op.CompositeConstruct, value.ref)

    def load(self, fragment: FragmentVariable, place: Place) -> None:
        pointer, layout = self._locate(place)
        self._write(fragment, Op.CooperativeMatrixLoadKHR, pointer, *layout)

    def store(self, fragment: FragmentVariable, place: Place) -> None:
        pointer, layout = self._locate(place)
        self._builder.effect(Op.CooperativeMatrixStoreKHR, pointer, self._read(fragment), *layout)
        self._builder.known_contents.clear()

    def mma(self, accumulator: FragmentVariable, a: FragmentVariable, b: FragmentVariable) -> None:
        signs = _SIGNED_A * (a.dtype == "int8") | _SIGNED_B * (b.dtype == "int8") | _SIGNED_ACCUMULATOR
        operands, flags = (
            map(self._read, (a, b, accumulator)),
            [signs] if accumulator.dtype == "int32" else [],
        )
        self._write(accumulator, Op.CooperativeMatrixMulAddKHR, *operands, *flags)

    def map(self, fragment: FragmentVariable, compute: Callable[[], SpirvValue]) -> None:
        """Set each element to `compute()`.

        Only the driver knows how many elements a thread holds, and it unrolls the loop.
        """
        builder, uint32 = self._builder, self._module.type("uint32")
        length = builder.pure(Op.CooperativeMatrixLengthKHR, uint32, self._type(fragment))
        counter = builder.variable(uint32)
        builder.effect(Op.Store, counter, self._word(0))

        def condition() -> Ref:
            self._position = builder.ordered(Op.Load, uint32, counter)
            return builder.pure(Op.ULessThan, self._module.type("bool"), self._position, length)

        def advance() -> None:
            assert self._position is not None
            builder.effect(Op.Store, counter, builder.pure(Op.IAdd, uint32, self._position, self._word(1)))

        builder.loop(
            condition, lambda: builder.effect(Op.Store, self._pointer(fragment), compute().ref), advance
        )
        self._position = None

    def element(self, fragment: FragmentVariable) -> SpirvValue:
        """Inside `map`: the element at the same place in a fragment of the same type."""
        type_id = self._module.type(fragment.dtype)
        return Native(
            self._builder, fragment.dtype, self._builder.ordered(Op.Load, type_id, self._pointer(fragment))
        )

    def _pointer(self, fragment: FragmentVariable) -> Ref:
        assert self._position is not None
        pointer = self._module.pointer(Storage.Function, self._module.type(fragment.dtype))
        return self._builder.pure(Op.AccessChain, pointer, self._variable(fragment), self._position)

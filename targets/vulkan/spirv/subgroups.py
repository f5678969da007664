"""What the threads of a subgroup do together: reductions, and products on matrix units.

Nothing here assumes which threads form a subgroup. Kernels ask for these by `call_extern`.
"""

from __future__ import annotations

from collections.abc import Callable

from targets.vulkan.device import Feature
from targets.vulkan.spirv.allocations import Shared
from targets.vulkan.spirv.builder import Builder, Ref
from targets.vulkan.spirv.grammar import BuiltIn, MatrixUse, Op, Scope
from targets.vulkan.spirv.interface import Interface
from targets.vulkan.spirv.memory import barrier, shared_access
from targets.vulkan.spirv.sums import Sum
from targets.vulkan.spirv.values import Native, Value, constant

_REDUCE, _ROW_MAJOR = 0, 0
REDUCTIONS: dict[str, tuple[Op, Callable[[Value, Value], Value]]] = {
    "workgroup_sum": (Op.GroupNonUniformFAdd, Value.__add__),
    "workgroup_max": (Op.GroupNonUniformFMax, Value.maximum),
}
# A tile in shared memory: the memory, the first scalar, and the scalars from one row to the next.
Tile = tuple[Shared, Sum, int]


class Subgroups:
    def __init__(self, builder: Builder, interface: Interface) -> None:
        self._builder, self._module, self._interface = builder, builder.module, interface
        self.scratch: list[Shared] = []
        self.matrix_shape: tuple[int, int, int] | None = None
        self._sums: dict[int, Ref] = {}

    def _word(self, value: int) -> Ref:
        return constant(self._builder, "uint32", value).ref

    def reduce(self, name: str, value: Value) -> Value:
        """Combine a float32 over the workgroup. All threads must call it, once, and all get the result."""
        builder, module, (op, combine) = self._builder, self._module, REDUCTIONS[name]
        module.require(Feature.SUBGROUP_ARITHMETIC, "a reduction across a subgroup")
        float32, int32, scope = module.type("float32"), module.type("int32"), self._word(Scope.Subgroup)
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

        def position() -> Value:
            return Native(builder, "int32", builder.ordered(Op.Load, int32, counter, from_data=False))

        def so_far() -> Value:
            return Native(builder, "float32", builder.ordered(Op.Load, float32, total))

        builder.loop(
            lambda: (position() < self._interface.builtin(BuiltIn.NumSubgroups)).ref,
            lambda: builder.effect(
                Op.Store, total, combine(so_far(), partial.load(Sum.of(position()), None)).ref
            ),
            lambda: builder.effect(Op.Store, counter, (position() + 1).ref),
        )
        return so_far()

    def _matrix_type(self, use: MatrixUse) -> int:
        assert self.matrix_shape is not None
        m, n, k = self.matrix_shape
        dtype, *sizes = {
            MatrixUse.A: ("float16", m, k),
            MatrixUse.B: ("float16", k, n),
            MatrixUse.Accumulator: ("float32", m, n),
        }[use]
        operands = (self._word(number).id for number in (Scope.Subgroup, *sizes, use))
        return self._module.declare_type(Op.TypeCooperativeMatrixKHR, self._module.type(dtype), *operands)

    def _place(self, tile: Tile) -> tuple[Ref, list[Ref | int]]:
        memory, first, stride = tile
        pointer, elements = memory.row_pointer(first, stride)
        return pointer, [self._word(_ROW_MAJOR), self._word(elements), *shared_access(self._module)]

    def _load(self, use: MatrixUse, tile: Tile) -> Ref:
        builder, (pointer, layout) = self._builder, self._place(tile)
        if pointer.id not in builder.known_contents:
            loaded = builder.ordered(Op.CooperativeMatrixLoadKHR, self._matrix_type(use), pointer, *layout)
            builder.known_contents[pointer.id] = loaded
        return builder.known_contents[pointer.id]

    def multiply_add(self, shape: tuple[int, int, int], fragment: int, a: Tile, b: Tile) -> None:
        """Add a product of float16 tiles to the subgroup's float32 fragment of that number, zero at first."""
        builder, module = self._builder, self._module
        self.matrix_shape = shape
        sums_type = self._matrix_type(MatrixUse.Accumulator)
        if fragment not in self._sums:
            self._sums[fragment], zeros = builder.variable(sums_type), module.new_id()
            builder.at_entry(Op.CompositeConstruct, sums_type, zeros, module.constant("float32", 0.0))
            builder.at_entry(Op.Store, self._sums[fragment], zeros)
        factors = self._load(MatrixUse.A, a), self._load(MatrixUse.B, b)
        before = builder.ordered(Op.Load, sums_type, self._sums[fragment])
        after = builder.ordered(Op.CooperativeMatrixMulAddKHR, sums_type, *factors, before)
        builder.effect(Op.Store, self._sums[fragment], after)

    def store(self, fragment: int, tile: Tile) -> None:
        pointer, layout = self._place(tile)
        sums = self._builder.ordered(Op.Load, self._matrix_type(MatrixUse.Accumulator), self._sums[fragment])
        self._builder.effect(Op.CooperativeMatrixStoreKHR, pointer, sums, *layout)

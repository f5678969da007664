"""The arrays that a kernel declares itself: shared memory and registers."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

from targets.vulkan.compiler.spirv.emulation.conversions import from_words, to_words
from targets.vulkan.compiler.spirv.emulation.half import is_emulated_half
from targets.vulkan.compiler.spirv.translator.memory import Memory, safe_index, shared_access
from targets.vulkan.compiler.spirv.translator.sums import Sum
from targets.vulkan.compiler.spirv.writer.builder import Builder, Ref
from targets.vulkan.compiler.spirv.writer.grammar import Op, Scope, Storage
from targets.vulkan.compiler.spirv.writer.module import bits_of
from targets.vulkan.compiler.spirv.writer.values import (
    Native,
    SpirvValue,
    component,
    constant,
    is_emulated,
    vector,
)
from targets.vulkan.errors import UnsupportedError


class _Allocation(Memory):
    """An array that the kernel declares itself. Each scalar is held as in a register."""

    def __init__(self, builder: Builder, dtype: str, length: int) -> None:
        super().__init__(builder, dtype)
        self._in_words = is_emulated(builder, dtype) or is_emulated_half(builder, dtype) or dtype == "bool"
        self._cell = "uint32" if self._in_words else self.held
        self._cells_per_scalar = 2 if is_emulated(builder, dtype) else 1
        self._cell_count = max(1, length) * self._cells_per_scalar
        self.nbytes = self._cell_count * bits_of(self._cell) // 8

    @abstractmethod
    def _read(self, index: Sum, guard: SpirvValue | None) -> SpirvValue: ...

    @abstractmethod
    def _write(self, index: Sum, cells: Sequence[SpirvValue]) -> None: ...

    def load(self, index: Sum, guard: SpirvValue | None) -> SpirvValue:
        if not self._in_words:
            return self._read(index, guard)
        cells = [self._read(index * self._cells_per_scalar + i, guard) for i in range(self._cells_per_scalar)]
        return from_words(cells, self.dtype)

    def store(self, index: Sum, lanes: Sequence[SpirvValue]) -> None:
        if self._in_words:
            self._write(index * self._cells_per_scalar, [word for lane in lanes for word in to_words(lane)])
        else:
            self._write(index, lanes)


class Shared(_Allocation):
    def __init__(self, builder: Builder, dtype: str, length: int, lanes: int) -> None:
        super().__init__(builder, dtype, length)
        self._width = lanes if lanes in (2, 4) and not self._in_words else 1
        self._length = self._cell_count // self._width
        self._element = self.module.type(self._cell, self._width)
        array = self.module.array(self._element, self._length)
        self._variable = Ref(self.module.variable(Storage.Workgroup, array))
        self._access = shared_access(self.module)

    def row_pointer(self, first: Sum, stride: int) -> tuple[Ref, int]:
        """Where a matrix starts, and its stride in the array's own elements."""
        aligned = first.split(self._width)
        assert aligned is not None and aligned[1] == 0 and stride % self._width == 0
        return self._chain(self._element, aligned[0], None), stride // self._width

    def _chain(self, type_id: int, index: Sum, guard: SpirvValue | None, *lane: Ref) -> Ref:
        position = safe_index(index, guard, constant(self.builder, "uint32", self._length))
        pointer = self.module.pointer(Storage.Workgroup, type_id)
        return self.builder.pure(Op.AccessChain, pointer, self._variable, position.ref, *lane)

    def _cell_pointer(self, index: Sum, guard: SpirvValue | None = None) -> Ref:
        if self._width == 1:
            return self._chain(self._element, index, guard)
        position = index.value()
        element, lane = position >> self._width // 2, position & self._width - 1
        return self._chain(self.module.type(self._cell), Sum.of(element), guard, lane.ref)

    def _atomic_pointer(self, index: Sum, dtype: str) -> tuple[Ref, Scope]:
        if dtype != self._cell:
            raise UnsupportedError("atomic_add in shared memory needs int32 or uint32. Use a global buffer.")
        return self._cell_pointer(index), Scope.Workgroup

    def _read(self, index: Sum, guard: SpirvValue | None) -> SpirvValue:
        builder = self.builder
        if self._width > 1 and (aligned := index.split(self._width)):
            pointer = self._chain(self._element, aligned[0], guard)
            if pointer.id not in builder.known_contents:
                builder.known_contents[pointer.id] = builder.ordered(
                    Op.Load, self._element, pointer, *self._access
                )
            return component(builder, self._cell, builder.known_contents[pointer.id], aligned[1])
        loaded = builder.ordered(
            Op.Load, self.module.type(self._cell), self._cell_pointer(index, guard), *self._access
        )
        return Native(builder, self._cell, loaded)

    def _write(self, index: Sum, cells: Sequence[SpirvValue]) -> None:
        self.builder.known_contents.clear()
        width = self._width
        aligned = index.split(width) if width > 1 and len(cells) % width == 0 else None
        if aligned and aligned[1] == 0:
            for part in range(len(cells) // width):
                pointer = self._chain(self._element, aligned[0] + part, None)
                own = list(cells[part * width : (part + 1) * width])
                self.builder.effect(Op.Store, pointer, vector(own), *self._access)
            return
        for offset, cell in enumerate(cells):
            self.builder.effect(Op.Store, self._cell_pointer(index + offset), cell.ref, *self._access)


class Local(_Allocation):
    """A thread's private array.

    If every index is a constant it becomes separate variables, which any driver keeps in registers.
    """

    def __init__(self, builder: Builder, dtype: str, length: int) -> None:
        super().__init__(builder, dtype, length)
        self._type = self.module.type(self._cell)
        self._pointer_type = self.module.pointer(Storage.Function, self._type)
        self._array: Ref | None = None
        self._fixed_cells: dict[int, Ref] = {}

    def _pointer(self, index: Sum, guard: SpirvValue | None = None) -> Ref:
        if not index.terms:
            if index.offset not in self._fixed_cells:
                self._fixed_cells[index.offset] = Ref(self.module.new_id())
            return self._fixed_cells[index.offset]
        if self._array is None:
            self._array = self.builder.variable(self.module.array(self._type, self._cell_count))
        position = safe_index(index, guard, constant(self.builder, "uint32", self._cell_count))
        return self.builder.pure(Op.AccessChain, self._pointer_type, self._array, position.ref)

    def finish(self) -> None:
        for offset, cell in self._fixed_cells.items():
            if self._array is None or not 0 <= offset < self._cell_count:
                self.builder.variable(self._type, cell.id)
            else:
                position = self.module.constant("int32", offset)
                self.builder.at_entry(Op.AccessChain, self._pointer_type, cell, self._array, position)

    def _read(self, index: Sum, guard: SpirvValue | None) -> SpirvValue:
        pointer = self._pointer(index, guard)
        known = self.builder.known_contents.get(pointer.id)
        return Native(self.builder, self._cell, known or self.builder.ordered(Op.Load, self._type, pointer))

    def _write(self, index: Sum, cells: Sequence[SpirvValue]) -> None:
        for offset, cell in enumerate(cells):
            pointer = self._pointer(index + offset if offset else index)
            self.builder.effect(Op.Store, pointer, cell.ref)
            if index.terms:
                self.builder.known_contents.clear()
            else:
                self.builder.known_contents[pointer.id] = cell.ref

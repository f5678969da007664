"""Loads and stores for the three places that a buffer can be: a tensor, shared memory, or registers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from targets.vulkan.device import Feature
from targets.vulkan.errors import UnsupportedError
from targets.vulkan.spirv.builder import Builder, Ref
from targets.vulkan.spirv.conversions import from_words, held_as, to_words
from targets.vulkan.spirv.grammar import Decoration, MemoryAccess, Op, Scope, Semantics, Storage
from targets.vulkan.spirv.module import Module, bits_of
from targets.vulkan.spirv.simd import AddressedLoads
from targets.vulkan.spirv.sums import Sum
from targets.vulkan.spirv.values import Native, Value, as_bits, component, constant, is_emulated, vector

_VECTOR = 4


def safe_index(index: Sum, guard: Value | None, length: Value) -> Value:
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


def barrier(builder: Builder, covers_tensors: bool = False) -> None:
    semantics = Semantics.AcquireRelease | Semantics.WorkgroupMemory
    if covers_tensors:
        semantics |= Semantics.UniformMemory
    if builder.module.has_vulkan_memory_model:
        semantics |= Semantics.MakeAvailable | Semantics.MakeVisible
    operands = (constant(builder, "uint32", n).ref for n in (Scope.Workgroup, Scope.Workgroup, semantics))
    builder.effect(Op.ControlBarrier, *operands)
    builder.known_contents.clear()


class Memory(ABC):
    """A flat array of `dtype` scalars. Indices count scalars and are int32."""

    def __init__(self, builder: Builder, dtype: str) -> None:
        self.builder, self.module, self.dtype = builder, builder.module, dtype
        self.held = held_as(dtype)

    @abstractmethod
    def load(self, index: Sum, guard: Value | None) -> Value:
        """Where `guard` is false the index may be anything, and so may the result."""

    @abstractmethod
    def store(self, index: Sum, lanes: Sequence[Value]) -> None:
        """Store consecutive scalars."""

    def _atomic_pointer(self, index: Sum, dtype: str) -> tuple[Ref, Scope]:
        raise UnsupportedError("atomic_add needs a global or shared buffer. Use a plain addition here.")

    def _atomic(self, op: Op, dtype: str, pointer: Ref, scope: Scope, *operands: Value) -> Value:
        scope_id, relaxed = (constant(self.builder, "uint32", n).ref for n in (scope, Semantics.Relaxed))
        semantics = [relaxed] * (2 if op == Op.AtomicCompareExchange else 1)
        refs = (operand.ref for operand in operands)
        result = self.builder.ordered(op, self.module.type(dtype), pointer, scope_id, *semantics, *refs)
        return Native(self.builder, dtype, result)

    def atomic_add(self, index: Sum, amount: Value) -> Value:
        """Add, and give the value from before."""
        if self.dtype in ("int32", "uint32"):
            return self._atomic(Op.AtomicIAdd, self.dtype, *self._atomic_pointer(index, self.dtype), amount)
        if self.dtype != "float32":
            raise UnsupportedError(f"atomic_add on {self.dtype} has no Vulkan form. Use a 32-bit type.")
        builder, place = self.builder, self._atomic_pointer(index, "uint32")
        before = builder.variable(self.module.type("float32"))

        def lost_the_race() -> Ref:
            seen = self._atomic(Op.AtomicLoad, "uint32", *place)
            builder.effect(Op.Store, before, as_bits(seen, "float32").ref)
            total = as_bits(as_bits(seen, "float32") + amount, "uint32")
            return self._atomic(Op.AtomicCompareExchange, "uint32", *place, total, seen).ne(seen).ref

        builder.loop(lost_the_race, lambda: None)
        return Native(builder, "float32", builder.ordered(Op.Load, self.module.type("float32"), before))


class Tensor(Memory):
    """A storage buffer, declared once for each element type that it is accessed by."""

    def __init__(
        self, builder: Builder, dtype: str, binding: int, *, writes: bool, addressed: AddressedLoads | None
    ) -> None:
        super().__init__(builder, dtype)
        self.binding, self.writes, self.reads = binding, writes, False
        self._addressed = addressed
        self._scope = Scope.QueueFamily if self.module.has_vulkan_memory_model else Scope.Device
        self._views: dict[tuple[str, int], Ref] = {}
        bits = bits_of(dtype)
        narrow_storage = {8: Feature.STORAGE8, 16: Feature.STORAGE16}.get(bits)
        # The type in which the shader addresses single elements; None where only words will do.
        self._element: str | None = dtype
        if is_emulated(builder, dtype) or (narrow_storage and not self.module.offers(narrow_storage)):
            self._element = None
        elif narrow_storage and dtype != "float16":
            self._element = f"uint{bits}" if writes else None

    def _view(self, dtype: str, lanes: int) -> Ref:
        if (dtype, lanes) not in self._views:
            if dtype == "float16":
                self.module.require(Feature.STORAGE16, "a float16 tensor")
            array = self.module.runtime_array(self.module.type(dtype, lanes), bits_of(dtype) // 8 * lanes)
            block = self.module.block([(array, 0)], writable=self.writes)
            self._views[dtype, lanes] = Ref(self.module.storage_buffer(block, self.binding))
        return self._views[dtype, lanes]

    def finish(self) -> None:
        if self.writes and len(self._views) > 1:
            for view in self._views.values():
                self.module.decorate(view.id, Decoration.Aliased)

    def _pointer(self, dtype: str, lanes: int, index: Sum, guard: Value | None = None) -> Ref:
        builder, view = self.builder, self._view(dtype, lanes)
        length: Value = constant(builder, "uint32", 0)
        if index.from_data:
            length = Native(
                builder, "uint32", builder.pure(Op.ArrayLength, self.module.type("uint32"), view, 0)
            )
        position = safe_index(index, guard, length)
        pointer = self.module.pointer(Storage.StorageBuffer, self.module.type(dtype, lanes))
        return builder.pure(Op.AccessChain, pointer, view, position.like(0).ref, position.ref)

    def _atomic_pointer(self, index: Sum, dtype: str) -> tuple[Ref, Scope]:
        self.reads = True
        return self._pointer(dtype, 1, index), self._scope

    def _read(self, dtype: str, index: Sum, guard: Value | None) -> Value:
        if self.writes:
            return self._fetch(dtype, index, guard)
        # An element that was read unconditionally needs no second, guarded read.
        element = (
            self.binding,
            dtype,
            index.offset,
            frozenset((key, term[1]) for key, term in index.terms.items()),
        )
        if guard is None or self.builder.earlier(element):
            return Native(
                self.builder, dtype, self.builder.once(element, lambda: self._fetch(dtype, index, None).ref)
            )
        return self._fetch(dtype, index, guard)

    def _fetch(self, dtype: str, index: Sum, guard: Value | None) -> Value:
        builder = self.builder
        if (
            self._addressed
            and bits_of(dtype) >= 32
            and (value := self._addressed.load(dtype, index, guard)) is not None
        ):
            return value

        def load(lanes: int, position: Sum) -> Ref:
            pointer, type_id = self._pointer(dtype, lanes, position, guard), self.module.type(dtype, lanes)
            if self.writes:
                return builder.ordered(Op.Load, type_id, pointer)
            return builder.once((Op.Load, pointer), lambda: builder.ordered(Op.Load, type_id, pointer))

        # Neighbouring scalars of a read-only tensor all come from one vector load.
        if not self.writes and bits_of(dtype) <= 32 and (aligned := index.split(_VECTOR)):
            return component(builder, dtype, load(_VECTOR, aligned[0]), aligned[1])
        return Native(builder, dtype, load(1, index))

    def _place_in_word(self, index: Sum) -> tuple[Sum, Value]:
        """The word that holds a narrow element, and the element's lowest bit in it."""
        bits = bits_of(self.dtype)
        per_word = 32 // bits
        if aligned := index.split(per_word):
            return aligned[0], constant(self.builder, "int32", aligned[1] * bits)
        position = index.value()
        return Sum.of(position >> per_word.bit_length() - 1), (position & per_word - 1) * bits

    def load(self, index: Sum, guard: Value | None) -> Value:
        self.reads = True
        if self._element == self.held:
            return self._read(self.held, index, guard)
        if self._element:
            words = [self._read(self._element, index, guard).unary(Op.UConvert, "uint32")]
        elif bits_of(self.dtype) == 64:
            words = [self._read("uint32", index * 2 + half, guard) for half in range(2)]
        else:
            word, shift = self._place_in_word(index)
            words = [self._read("uint32", word, guard) >> shift]
        return from_words(words, self.dtype)

    def store(self, index: Sum, lanes: Sequence[Value]) -> None:
        aligned = index.split(_VECTOR) if len(lanes) == _VECTOR else None
        if aligned and aligned[1] == 0 and self._element == self.held and bits_of(self.held) <= 32:
            self.builder.effect(Op.Store, self._pointer(self.held, _VECTOR, aligned[0]), vector(list(lanes)))
            return
        for lane, value in enumerate(lanes):
            self._store_scalar(index + lane, value)

    def _store_scalar(self, index: Sum, value: Value) -> None:
        bits = bits_of(self.dtype)
        if self._element:
            if self._element != self.held:
                value = to_words(value)[0].unary(Op.UConvert, self._element)
            self.builder.effect(Op.Store, self._pointer(self._element, 1, index), value.ref)
        elif bits == 64:
            for half, word in enumerate(to_words(value)):
                self.builder.effect(Op.Store, self._pointer("uint32", 1, index * 2 + half), word.ref)
        else:
            # Other invocations may be storing to the same word.
            position, shift = self._place_in_word(index)
            pointer, word = self._pointer("uint32", 1, position), to_words(value)[0]
            mask = word.like((1 << bits) - 1)
            self._atomic(Op.AtomicAnd, "uint32", pointer, self._scope, ~(mask << shift))
            self._atomic(Op.AtomicOr, "uint32", pointer, self._scope, (word & mask) << shift)


class _Allocation(Memory):
    """An array that the kernel declares itself. Each scalar is held as in a register."""

    def __init__(self, builder: Builder, dtype: str, length: int) -> None:
        super().__init__(builder, dtype)
        self._in_words = is_emulated(builder, dtype) or dtype == "bool"
        self._cell = "uint32" if self._in_words else self.held
        self._cells_each = 2 if is_emulated(builder, dtype) else 1
        self._cell_count = max(1, length) * self._cells_each
        self.nbytes = self._cell_count * bits_of(self._cell) // 8

    @abstractmethod
    def _read(self, index: Sum, guard: Value | None) -> Value: ...

    @abstractmethod
    def _write(self, index: Sum, cells: Sequence[Value]) -> None: ...

    def load(self, index: Sum, guard: Value | None) -> Value:
        cells = [self._read(index * self._cells_each + i, guard) for i in range(self._cells_each)]
        return from_words(cells, self.dtype) if self._in_words else cells[0]

    def store(self, index: Sum, lanes: Sequence[Value]) -> None:
        cells = [word for lane in lanes for word in to_words(lane)] if self._in_words else lanes
        self._write(index * self._cells_each, cells)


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
        assert aligned is not None
        return self._chain(self._element, aligned[0], None), stride // self._width

    def _chain(self, type_id: int, index: Sum, guard: Value | None, *lane: Ref) -> Ref:
        position = safe_index(index, guard, constant(self.builder, "uint32", self._length))
        pointer = self.module.pointer(Storage.Workgroup, type_id)
        return self.builder.pure(Op.AccessChain, pointer, self._variable, position.ref, *lane)

    def _cell_pointer(self, index: Sum, guard: Value | None = None) -> Ref:
        if self._width == 1:
            return self._chain(self._element, index, guard)
        position = index.value()
        element, lane = position >> self._width // 2, position & self._width - 1
        return self._chain(self.module.type(self._cell), Sum.of(element), guard, lane.ref)

    def _atomic_pointer(self, index: Sum, dtype: str) -> tuple[Ref, Scope]:
        if dtype != self._cell:
            raise UnsupportedError("atomic_add in shared memory needs int32 or uint32. Use a global buffer.")
        return self._cell_pointer(index), Scope.Workgroup

    def _read(self, index: Sum, guard: Value | None) -> Value:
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

    def _write(self, index: Sum, cells: Sequence[Value]) -> None:
        self.builder.known_contents.clear()
        aligned = index.split(self._width) if len(cells) == self._width > 1 else None
        if aligned and aligned[1] == 0:
            self.builder.effect(
                Op.Store, self._chain(self._element, aligned[0], None), vector(list(cells)), *self._access
            )
            return
        for offset, cell in enumerate(cells):
            self.builder.effect(Op.Store, self._cell_pointer(index + offset), cell.ref, *self._access)


class Local(_Allocation):
    """Separate variables if every index is a constant, which any driver keeps in registers."""

    def __init__(self, builder: Builder, dtype: str, length: int) -> None:
        super().__init__(builder, dtype, length)
        self._type = self.module.type(self._cell)
        self._pointer_type = self.module.pointer(Storage.Function, self._type)
        self._array: Ref | None = None
        self._fixed_cells: dict[int, Ref] = {}

    def _pointer(self, index: Sum, guard: Value | None = None) -> Ref:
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

    def _read(self, index: Sum, guard: Value | None) -> Value:
        pointer = self._pointer(index, guard)
        known = self.builder.known_contents.get(pointer.id)
        return Native(self.builder, self._cell, known or self.builder.ordered(Op.Load, self._type, pointer))

    def _write(self, index: Sum, cells: Sequence[Value]) -> None:
        for offset, cell in enumerate(cells):
            pointer = self._pointer(index + offset)
            self.builder.effect(Op.Store, pointer, cell.ref)
            if index.terms:
                self.builder.known_contents.clear()
            else:
                self.builder.known_contents[pointer.id] = cell.ref

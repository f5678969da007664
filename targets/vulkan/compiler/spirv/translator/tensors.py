"""Loads and stores of tensors, in every type, whatever storage features the device lacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from targets.vulkan.compiler.spirv.emulation.conversions import from_words, to_words
from targets.vulkan.compiler.spirv.emulation.half import is_emulated_half
from targets.vulkan.compiler.spirv.emulation.packed import Packed, word_of
from targets.vulkan.compiler.spirv.translator.memory import Memory, safe_index
from targets.vulkan.compiler.spirv.translator.simd import AddressedLoads
from targets.vulkan.compiler.spirv.translator.sums import Sum
from targets.vulkan.compiler.spirv.writer.builder import Builder, Ref
from targets.vulkan.compiler.spirv.writer.grammar import Decoration, Op, Scope, Storage
from targets.vulkan.compiler.spirv.writer.module import bits_of
from targets.vulkan.compiler.spirv.writer.values import (
    Native,
    SpirvValue,
    component,
    constant,
    is_emulated,
    vector,
)
from targets.vulkan.device.info import Feature

_VECTOR = 4


class StorageBuffer(Memory):
    """A storage buffer, declared once for each element type that it is accessed by."""

    def __init__(
        self, builder: Builder, dtype: str, binding: int, *, writes: bool, addressed: AddressedLoads | None
    ) -> None:
        super().__init__(builder, dtype)
        self.binding = binding
        self.writes = writes
        self.reads = False
        self._addressed = addressed
        self._scope = Scope.QueueFamily if self.module.has_vulkan_memory_model else Scope.Device
        self._views: dict[tuple[str, int], Ref] = {}
        bits = bits_of(dtype)
        narrow_storage = {8: Feature.STORAGE8, 16: Feature.STORAGE16}.get(bits)
        # The type in which the shader addresses single elements; None where only words will do.
        self._element: str | None = dtype
        if is_emulated(builder, dtype) or (narrow_storage and not self.module.offers(narrow_storage)):
            self._element = None
        elif narrow_storage and (dtype != "float16" or is_emulated_half(builder, dtype) or addressed):
            self._element = f"uint{bits}" if writes else None
        # Aligned bytes and halves are read as whole words, and so 16 bytes at a time.
        self._is_native_half = dtype == "float16" and not is_emulated_half(builder, dtype)
        self._is_packed = not writes and (self._is_native_half or dtype in ("int8", "uint8"))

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

    def pointer(self, dtype: str, lanes: int, index: Sum, guard: SpirvValue | None = None) -> Ref:
        builder, view = self.builder, self._view(dtype, lanes)
        length: SpirvValue = constant(builder, "uint32", 0)
        if index.from_data:
            length = Native(
                builder, "uint32", builder.pure(Op.ArrayLength, self.module.type("uint32"), view, 0)
            )
        position = safe_index(index, guard, length)
        pointer = self.module.pointer(Storage.StorageBuffer, self.module.type(dtype, lanes))
        return builder.pure(Op.AccessChain, pointer, view, position.like(0).ref, position.ref)

    def _atomic_pointer(self, index: Sum, dtype: str) -> tuple[Ref, Scope]:
        self.reads = True
        return self.pointer(dtype, 1, index), self._scope

    def _read(self, dtype: str, index: Sum, guard: SpirvValue | None) -> SpirvValue:
        if self.writes:
            return self._fetch(dtype, index, guard)
        # An element that was read unconditionally needs no second, guarded read.
        factors = frozenset((refs, factor) for refs, (_, factor) in index.terms.items())
        element = (self.binding, dtype, index.offset, factors)
        if guard is None or self.builder.earlier(element):
            loaded = self.builder.once(element, lambda: self._fetch(dtype, index, None).ref)
            return Native(self.builder, dtype, loaded)
        return self._fetch(dtype, index, guard)

    def _fetch(self, dtype: str, index: Sum, guard: SpirvValue | None) -> SpirvValue:
        builder = self.builder
        if (
            self._addressed
            and bits_of(dtype) >= 32
            and (value := self._addressed.load(dtype, index, guard)) is not None
        ):
            return value

        # Neighbouring scalars of a read-only tensor all come from one vector load.
        for lanes in (_VECTOR, 2) if bits_of(self.dtype) < bits_of(dtype) else (_VECTOR,):
            if not self.writes and bits_of(dtype) <= 32 and (aligned := index.split(lanes)):
                return component(builder, dtype, self._load(dtype, lanes, aligned[0], guard), aligned[1])
        return Native(builder, dtype, self._load(dtype, 1, index, guard))

    def _load(self, dtype: str, lanes: int, index: Sum, guard: SpirvValue | None) -> Ref:
        builder, pointer = self.builder, self.pointer(dtype, lanes, index, guard)
        type_id = self.module.type(dtype, lanes)
        if self.writes:
            return builder.ordered(Op.Load, type_id, pointer)
        return builder.once((Op.Load, pointer), lambda: builder.load_constant(type_id, pointer))

    def _update(self, dtype: str, lanes: int, index: Sum, write: Callable[[Ref], object]) -> None:
        """Give `write` the pointer to a vector."""
        write(self.pointer(dtype, lanes, index))

    def _store_at(self, dtype: str, index: Sum, values: Sequence[SpirvValue]) -> None:
        def write(pointer: Ref) -> None:
            self.builder.effect(Op.Store, pointer, vector(list(values)) if len(values) > 1 else values[0].ref)

        self._update(dtype, len(values), index, write)

    def _place_in_word(self, index: Sum) -> tuple[Sum, SpirvValue]:
        """The word that holds a narrow element, and the element's lowest bit in it."""
        bits = bits_of(self.dtype)
        per_word = 32 // bits
        if aligned := index.split(per_word):
            return aligned[0], constant(self.builder, "int32", aligned[1] * bits)
        position = index.value()
        return Sum.of(position >> per_word.bit_length() - 1), (position & per_word - 1) * bits

    def load(self, index: Sum, guard: SpirvValue | None) -> SpirvValue:
        self.reads = True
        if self._is_packed and (aligned := index.split(32 // bits_of(self.dtype))):
            return Packed(self._read("uint32", aligned[0], guard), self.dtype, aligned[1])
        if self._element == self.held:
            return self._read(self.held, index, guard)
        if self._element:
            words = [self._read(self._element, index, guard).unary(Op.UConvert, "uint32")]
        elif bits_of(self.dtype) == 64:
            words = [self._read("uint32", index * 2 + half, guard) for half in range(2)]
        else:
            position, shift = self._place_in_word(index)
            words = [self._read("uint32", position, guard) >> shift]
        return from_words(words, self.dtype)

    def store(self, index: Sum, lanes: Sequence[SpirvValue]) -> None:
        bits = bits_of(self.dtype)
        aligned = index.split(len(lanes)) if len(lanes) in (_VECTOR, 2 * _VECTOR) else None
        if not aligned or aligned[1] != 0 or bits > 32:
            for lane, value in enumerate(lanes):
                self._store_scalar(index + lane, value)
        elif bits == 32:
            self._store_vectors(self.held, aligned[0], lanes)
        else:
            # Whole words need neither narrow storage nor atomics.
            starts = range(0, len(lanes), 32 // bits)
            self._store_vectors("uint32", aligned[0], [self._word(lanes[i : i + 32 // bits]) for i in starts])

    def _word(self, lanes: Sequence[SpirvValue]) -> SpirvValue:
        if self._is_native_half:
            return word_of(lanes)
        bits = bits_of(self.dtype)
        low, *rest = ((to_words(value)[0] & (1 << bits) - 1) << bits * i for i, value in enumerate(lanes))
        return sum(rest, start=low)

    def _store_vectors(self, dtype: str, position: Sum, values: Sequence[SpirvValue]) -> None:
        """Store consecutive values as vectors. `position` is in units of `len(values)` elements."""
        width = min(len(values), _VECTOR)
        for part in range(count := len(values) // width):
            self._store_at(dtype, position * count + part, values[part * width : (part + 1) * width])

    def _store_scalar(self, index: Sum, value: SpirvValue) -> None:
        bits = bits_of(self.dtype)
        if self._element:
            if self._element != self.held:
                value = to_words(value)[0].unary(Op.UConvert, self._element)
            self._store_at(self._element, index, [value])
        elif bits == 64:
            for half, word in enumerate(to_words(value)):
                self._store_at("uint32", index * 2 + half, [word])
        else:
            # Other invocations may be storing to the same word.
            position, shift = self._place_in_word(index)

            def merge(pointer: Ref) -> None:
                word = to_words(value)[0]
                mask = word.like((1 << bits) - 1)
                self._atomic(Op.AtomicAnd, "uint32", pointer, self._scope, ~(mask << shift))
                self._atomic(Op.AtomicOr, "uint32", pointer, self._scope, (word & mask) << shift)

            self._update("uint32", 1, position, merge)

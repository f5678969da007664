"""A tensor that is too large for one binding, and so is bound as several pages."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from targets.vulkan.compiler.spirv.translator.memory import safe_index
from targets.vulkan.compiler.spirv.translator.simd import AddressedLoads
from targets.vulkan.compiler.spirv.translator.sums import Sum
from targets.vulkan.compiler.spirv.translator.tensors import StorageBuffer
from targets.vulkan.compiler.spirv.writer.builder import Builder, Ref
from targets.vulkan.compiler.spirv.writer.grammar import Op
from targets.vulkan.compiler.spirv.writer.module import bits_of
from targets.vulkan.compiler.spirv.writer.values import Native, SpirvValue, constant
from targets.vulkan.device.info import DeviceClass, DeviceInfo


def page_bytes(device: DeviceInfo) -> int:
    """The size of a page. It is a power of two, so that no vector lies across two pages."""
    return 1 << device.max_storage_buffer_bytes.bit_length() - 1


class PagedBuffer(StorageBuffer):
    """Each access switches on its page, since Vulkan 1.1 cannot index bindings by a value that varies.

    The pages are neighbours in memory, so a load by address needs only the first.
    """

    def __init__(
        self, builder: Builder, dtype: str, bindings: range, *, writes: bool, addressed: AddressedLoads | None
    ) -> None:
        super().__init__(builder, dtype, bindings[0], writes=writes, addressed=addressed)
        self._pages = [
            StorageBuffer(builder, dtype, each, writes=writes, addressed=None) for each in bindings
        ]

    def finish(self) -> None:
        for page in self._pages:
            page.finish()

    def _locate(self, dtype: str, lanes: int, index: Sum, guard: SpirvValue | None) -> tuple[SpirvValue, Sum]:
        """The page of a vector, and its position there. Each page clamps a position that came from data."""
        per_page = page_bytes(self.module.device) // (bits_of(dtype) // 8 * lanes)
        end = constant(self.builder, "uint32", min(per_page * len(self._pages), 1 << 31))
        position = safe_index(index, guard, end)
        return position >> min(per_page.bit_length() - 1, 31), Sum.of(position & per_page - 1)

    def load(self, index: Sum, guard: SpirvValue | None) -> SpirvValue:
        if self.module.device.device_class != DeviceClass.CPU or self._addressed:
            return super().load(index, guard)
        # A CPU driver's kernels have hundreds of loads, and it cannot compile a switch for each.
        self.reads = True
        number, position = self._locate(self.dtype, 1, index, guard)
        value = self._pages[0].load(position, number.eq(0))
        for own_number, page in enumerate(self._pages[1:], 1):
            value = page.load(position, number.eq(own_number)).where(number.eq(own_number), value)
        return value

    def _load(self, dtype: str, lanes: int, index: Sum, guard: SpirvValue | None) -> Ref:
        builder, type_id = self.builder, self.module.type(dtype, lanes)
        number, position = self._locate(dtype, lanes, index, guard)
        pointers = [page.pointer(dtype, lanes, position) for page in self._pages]

        def load() -> Ref:
            cases = [partial(builder.ordered, Op.Load, type_id, pointer) for pointer in pointers]
            return builder.ordered(Op.Phi, type_id, *builder.switch(number.ref, cases))

        return load() if self.writes else builder.once((Op.Load, number.ref, *pointers), load)

    def _update(self, dtype: str, lanes: int, index: Sum, write: Callable[[Ref], object]) -> None:
        number, position = self._locate(dtype, lanes, index, None)
        pointers = [page.pointer(dtype, lanes, position) for page in self._pages]
        self.builder.switch(number.ref, [partial(write, pointer) for pointer in pointers])

    def atomic_add(self, index: Sum, amount: SpirvValue) -> SpirvValue:
        self.reads = True
        builder, type_id = self.builder, self.module.type(self.held)
        number, position = self._locate(self.dtype, 1, index, None)
        before = builder.variable(type_id)

        def add(page: StorageBuffer) -> None:
            builder.effect(Op.Store, before, page.atomic_add(position, amount).ref)

        for own_number, page in enumerate(self._pages):
            builder.branch(number.eq(own_number).ref, partial(add, page))
        return Native(builder, self.held, builder.ordered(Op.Load, type_id, before))

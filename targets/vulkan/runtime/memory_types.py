"""Which of a device's memory types are used, best first. The allocator moves on when one is full."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntFlag

from targets.vulkan.device.quirks import Report

# A heap below this size, beside a larger one, is a window or a carve-out that the display needs too.
_SMALL_HEAP = 1 << 30


class Property(IntFlag):
    """VkMemoryPropertyFlags. A type with any further flag is for a special purpose."""

    LOCAL = 1
    VISIBLE = 2
    COHERENT = 4
    CACHED = 8


@dataclass(frozen=True)
class _MemoryType:
    index: int
    properties: Property
    has_small_heap: bool

    def lacks(self, wanted: Property) -> bool:
        return wanted not in self.properties


def _usable(report: Report, required: Property) -> list[_MemoryType]:
    sizes = [size for _, size in report["memoryHeaps"]]
    return [
        _MemoryType(index, Property(flags), sizes[heap] < min(_SMALL_HEAP, max(sizes)))
        for index, (flags, heap) in enumerate(report["memoryTypes"])
        if flags <= sum(Property) and required in Property(flags)
    ]


def tensor_memory_types(report: Report, unified: bool) -> list[int]:
    """The memory types for tensors, best first.

    Unified memory must be mapped. Otherwise the host's memory is the last resort.
    """

    def rank(memory: _MemoryType) -> tuple[bool, ...]:
        is_local = not memory.lacks(Property.LOCAL)
        # Outside the device's own memory, a cached type makes the GPU snoop the host's caches.
        is_slower = memory.lacks(Property.CACHED) if is_local else not memory.lacks(Property.CACHED)
        is_mapped_in_vain = not unified and not memory.lacks(Property.VISIBLE)
        return memory.has_small_heap, not is_local, is_mapped_in_vain, is_slower

    required = Property.VISIBLE | Property.COHERENT if unified else Property(0)
    return [memory.index for memory in sorted(_usable(report, required), key=rank)]


def staging_memory_types(report: Report) -> list[int]:
    """The memory types for staging, best first. Cached ones lead, since outputs are read from them."""

    def rank(memory: _MemoryType) -> tuple[bool, ...]:
        is_local = not memory.lacks(Property.LOCAL)
        return memory.lacks(Property.CACHED), memory.has_small_heap, memory.lacks(Property.COHERENT), is_local

    return [memory.index for memory in sorted(_usable(report, Property.VISIBLE), key=rank)]

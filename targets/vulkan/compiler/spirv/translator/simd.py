"""Loads for CPU drivers, in kernels whose workgroup is one subgroup and so one SIMD vector.

lavapipe checks bounds on each scalar read through a descriptor, and turns a load that differs
between lanes into a branch for each lane. A load through a device address has no check. Loading each
lane's element uniformly and selecting by the lane's index is folded by LLVM into one vector load.
Both are ordinary SPIR-V, right on any device.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from targets.vulkan.compiler.spirv.translator.sums import Sum
from targets.vulkan.compiler.spirv.writer.grammar import MemoryAccess, Op, Storage
from targets.vulkan.compiler.spirv.writer.module import bits_of
from targets.vulkan.compiler.spirv.writer.values import Native, SpirvValue, component
from targets.vulkan.device.info import DeviceClass, DeviceInfo, Feature

_MAX_LOAD_WIDTH = 4


def is_simd_kernel(device: DeviceInfo, workgroup_size: Sequence[int]) -> bool:
    has_addresses = {Feature.BUFFER_ADDRESS, Feature.INT64} <= device.features
    is_one_subgroup = tuple(workgroup_size) == (device.subgroup_size, 1, 1)
    return device.device_class == DeviceClass.CPU and has_addresses and is_one_subgroup


class AddressedLoads:
    """Reads one read-only tensor through its address."""

    def __init__(self, address: SpirvValue, lane: SpirvValue, lanes: int) -> None:
        self._address, self._lane, self._lanes = address, lane, lanes
        self._builder = address.builder
        self._is_lane = cache(lane.eq)

    def load(self, dtype: str, index: Sum, guard: SpirvValue | None) -> SpirvValue | None:
        """Load an element, or return None unless the index is uniform apart from a multiple of the lane."""
        stride = index.terms.get(self._lane.refs, (None, 0))[1]
        first = index + Sum.of(self._lane) * -stride
        if first.varies or first.from_data or (guard is not None and guard.ref.varies):
            return None
        # An idle lane's element may not exist, and a redirected load may only stray by one vector.
        if stride and (self._builder.is_divergent or (guard is not None and stride != 1)):
            return None
        size = bits_of(dtype) // 8
        start = Sum.of(self._address) + first.as_type("int64") * size
        if guard is not None:
            start = Sum.of(start.value().where(guard, self._address))
        # Mesa compares every pair of these loads when it builds a pipeline, so neighbours share one.
        width = _MAX_LOAD_WIDTH if stride == 1 and self._lanes % _MAX_LOAD_WIDTH == 0 else 1
        lanes = range(0, self._lanes if stride else 1, width)
        value, *others = (
            v for lane in lanes for v in self._load_at(dtype, start + lane * stride * size, width)
        )
        for lane, other in enumerate(others, 1):
            value = other.where(self._is_lane(lane), value)
        return value

    def _load_at(self, dtype: str, address: Sum, width: int) -> list[SpirvValue]:
        builder, module = self._builder, self._builder.module
        module.require(Feature.BUFFER_ADDRESS, "a load by address")
        type_id = module.type(dtype, width)
        pointer = builder.pure(
            Op.ConvertUToPtr, module.pointer(Storage.PhysicalStorageBuffer, type_id), address.value().ref
        )
        alignment = (MemoryAccess.Aligned, bits_of(dtype) // 8)
        loaded = builder.once(
            (Op.Load, pointer), lambda: builder.ordered(Op.Load, type_id, pointer, *alignment)
        )
        if width == 1:
            return [Native(builder, dtype, loaded)]
        return [component(builder, dtype, loaded, position) for position in range(width)]

"""The cost models' picture of a GPU. Its rates are round figures for recent cards, not fitted to any."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from targets.vulkan.compiler.kernels.family import thread_limit
from targets.vulkan.compiler.kernels.tir import ceil_div
from targets.vulkan.device.info import DeviceClass, DeviceInfo, Feature

# In cycles: the wait for a load from device memory, a barrier, and a dispatch that waits for the one before.
LOAD_LATENCY = 500
BARRIER = 30
DISPATCH = 4000
# A problem below both sizes finishes before more workgroups could repay their cost.
_SMALL_MULTIPLY_ADDS = 4_000_000
_SMALL_BYTES = 500_000
_REGISTERS_PER_CORE = 1 << 16
_THREADS_PER_CORE = 1536
_WORKGROUPS_PER_CORE = 16
# A core has four arithmetic units of up to 32 lanes, and each needs two subgroups to stay busy.
_BUSY_SUBGROUPS = 8
_LANES = 32
# The registers that tiles may use, of a thread's 256.
_USABLE_REGISTERS = 200
# An estimate of those that addresses and the fused operators take besides.
_OTHER_REGISTERS = 24


@dataclass(frozen=True)
class Demand:
    """What a kernel asks of the device under one config. Amounts are for one workgroup."""

    workgroups: int
    threads: int
    registers: int
    shared_bytes: int
    iterations: int
    # The cycles per iteration in which the workgroup keeps a core busy, and those in which it stalls.
    busy: float
    stalled: float
    # Whether loads are in flight during the arithmetic.
    prefetches: bool
    # The cycles that the epilogue keeps a core busy.
    epilogue: float


@dataclass(frozen=True)
class Machine:
    """A GPU's core count and throughputs. Rates are per core and cycle."""

    device: DeviceInfo
    cores: int
    multiply_adds: int
    tensor_multiply_adds: int
    # Bytes read from shared memory, from the core's cache (L1), the device's cache (L2), and device memory.
    shared_rate: int
    near_cache_rate: int
    far_cache_rate: int
    memory_rate: int

    @classmethod
    def of(cls, device: DeviceInfo) -> Machine:
        machine = cls(
            device,
            cores=device.cores or 32,
            multiply_adds=128,
            tensor_multiply_adds=512,
            shared_rate=128,
            near_cache_rate=48,
            far_cache_rate=20,
            memory_rate=6,
        )
        if device.device_class == DeviceClass.DESKTOP:
            return machine
        # On phones shared memory is no faster than the cache.
        return replace(
            machine, cores=device.cores or 4, tensor_multiply_adds=256, shared_rate=32, near_cache_rate=64
        )

    @property
    def subgroup_size(self) -> int | None:
        """The subgroup size, or None unless a kernel may rely on it and use shuffles."""
        return self.device.subgroup_size if Feature.SUBGROUP_SHUFFLE in self.device.features else None

    def fits(self, demand: Demand) -> bool:
        return (
            demand.threads <= thread_limit(self.device)
            and demand.shared_bytes <= self.device.max_shared_bytes
            and demand.registers <= _USABLE_REGISTERS
        )

    def leaves_cores_idle(self, demand: Demand, multiply_adds: int, weight_bytes: float) -> bool:
        """Whether a large problem has fewer workgroups than there are cores.

        Such configs rank last whatever their estimate, which is least reliable on a half-empty device.
        """
        is_small = multiply_adds < _SMALL_MULTIPLY_ADDS and weight_bytes < _SMALL_BYTES
        return demand.workgroups < self.cores and not is_small

    def cycles(self, demand: Demand, memory_bytes: float) -> float:
        """The estimated cycles of a dispatch that moves `memory_bytes` to or from device memory."""
        share = ceil_div(demand.workgroups, self.cores)
        resident = min(share, self._capacity(demand))

        def slowdown(workgroups: int) -> float:
            return max(
                1, _BUSY_SUBGROUPS * min(self.subgroup_size or _LANES, _LANES) / (workgroups * demand.threads)
            )

        alone = demand.busy * slowdown(1)
        latency = (max(alone, LOAD_LATENCY) if demand.prefetches else alone + LOAD_LATENCY) + demand.stalled
        iteration = math.hypot(resident * demand.busy * slowdown(resident), latency - alone)
        wave = (
            2 * LOAD_LATENCY + demand.iterations * iteration + resident * demand.epilogue * slowdown(resident)
        )
        return DISPATCH + math.hypot(share / resident * wave, self._streaming(memory_bytes))

    def cycles_to_stream(self, memory_bytes: float) -> float:
        """The estimated cycles of a memory-bound dispatch that moves `memory_bytes`."""
        return DISPATCH + LOAD_LATENCY + self._streaming(memory_bytes)

    def _streaming(self, memory_bytes: float) -> float:
        return memory_bytes / (self.cores * self.memory_rate)

    def _capacity(self, demand: Demand) -> int:
        """The occupancy: the workgroups that a core holds at once.

        A core is taken to have twice the shared memory that one workgroup may use.
        """
        limits = (
            _REGISTERS_PER_CORE // (demand.threads * (demand.registers + _OTHER_REGISTERS)),
            2 * self.device.max_shared_bytes // max(1, demand.shared_bytes),
            _THREADS_PER_CORE // demand.threads,
            _WORKGROUPS_PER_CORE,
        )
        return max(1, min(limits))


def overlapped(*cycles: float) -> float:
    """The total cycles of hardware units that work concurrently, though never with perfect overlap."""
    return max(cycles) + (sum(cycles) - max(cycles)) / 4

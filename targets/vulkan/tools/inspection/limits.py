"""Measures what a device can do at best, as a scale for the speed of kernels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from targets.vulkan.plan.kernel import Kernel
from targets.vulkan.runtime import Buffer, Device, Recording, open_device
from targets.vulkan.support.measure import seconds_of
from targets.vulkan.tools.inspection import probes

_FMA_GROUPS = 2048
FMA_PROBE_FLOPS = _FMA_GROUPS * probes.THREADS * probes.FLOPS_PER_THREAD
# The copy is larger than the last cache of most devices, and within the smallest limit on a binding.
_COPY_GROUPS = 8192
_COPY_FLOATS = _COPY_GROUPS * probes.THREADS * probes.VECTORS_PER_THREAD * 4
_SECONDS_PER_RUN, _RUNS = 0.05, 5


@dataclass(frozen=True)
class Limits:
    # The float32 rate, in which a multiply-add counts as two operations.
    gflops: float
    # Bytes read and written, by a kernel or by a copy command, whichever is faster.
    gigabytes_per_second: float


def measure_limits(index: int = 0) -> Limits:
    """Measure the device's peak arithmetic and bandwidth, as the best of several runs.

    It takes a few seconds.
    """
    device = open_device(index)
    a, b = (device.upload(np.zeros(_COPY_FLOATS, np.float32)) for _ in range(2))
    copy_seconds = min(
        _best_seconds(device, _launcher(device, probes.copy(device.info), [a, b], _COPY_GROUPS)),
        _best_seconds(device, lambda recording: recording.copy(a, b)),
    )
    return Limits(
        FMA_PROBE_FLOPS / _best_seconds(device, fma_probe(device)) / 1e9, 2 * a.size / copy_seconds / 1e9
    )


def fma_probe(device: Device) -> Callable[[Recording], None]:
    """Records a dispatch that does `FMA_PROBE_FLOPS` and next to nothing else."""
    data = device.upload(np.zeros(_FMA_GROUPS * probes.THREADS, np.float32))
    return _launcher(device, probes.multiply_add(device.info), [data], _FMA_GROUPS)


def _launcher(
    device: Device, kernel: Kernel, tensors: list[Buffer], groups: int
) -> Callable[[Recording], None]:
    pipeline = device.build(kernel)
    return lambda recording: recording.dispatch(pipeline, tensors, [groups])


def _best_seconds(device: Device, record: Callable[[Recording], None]) -> float:
    """The best time of one command, repeated until the cost of a submit no longer shows."""
    once = device.record()
    record(once)
    repeats = max(1, round(_SECONDS_PER_RUN / min(seconds_of(once.run) for _ in range(2))))
    many = device.record()
    for _ in range(repeats):
        record(many)
    return min(seconds_of(many.run) for _ in range(_RUNS)) / repeats

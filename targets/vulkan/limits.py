"""Measures what a device can do at best, as a scale for the speed of kernels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tvm
from tvm.script import tirx as T

from targets.vulkan.measure import seconds_of
from targets.vulkan.plan.host_code import Functions, Tensor
from targets.vulkan.plan.scope import Names
from targets.vulkan.runtime import Buffer, Device, Recording, open_device

_THREADS, _GROUPS = 128, 8192
# Enough independent sums to hide an FMA's latency, and enough FMAs a pass to hide the loop's own cost.
_SUMS, _UNROLLED, _PASSES = 12, 64, 16
_FMA_GROUPS = 2048
FMA_PROBE_FLOPS = 2 * _FMA_GROUPS * _THREADS * _PASSES * _UNROLLED * _SUMS
# Larger than the last cache of most devices, and within the smallest limit on a binding.
_VECTORS_EACH = 7
_FLOATS = _GROUPS * _THREADS * _VECTORS_EACH * 4
_SECONDS_A_RUN, _RUNS = 0.05, 5


@dataclass(frozen=True)
class Limits:
    # float32; a multiply-add counts as two.
    gflops: float
    # Bytes read and written, by a kernel or by a copy command, whichever is faster.
    gigabytes_per_second: float


@T.prim_func(s_tir=True)
def _multiply_add(data: T.Buffer((_FLOATS,), "float32")):  # type: ignore[no-untyped-def, valid-type]
    for group in T.thread_binding(_FMA_GROUPS, thread="blockIdx.x"):
        for thread in T.thread_binding(_THREADS, thread="threadIdx.x"):
            sums = T.alloc_buffer((_SUMS + 1,), "float32", scope="local")
            sums[_SUMS] = data[group * _THREADS + thread]
            for i in T.unroll(_SUMS):
                sums[i] = sums[_SUMS] + T.Cast("float32", i)
            for _pass in range(_PASSES):
                for _step in T.unroll(_UNROLLED):
                    for i in T.unroll(_SUMS):
                        # Reading a neighbour stops compilers from running the chains one after another.
                        sums[i] = sums[(i + 1) % _SUMS] * sums[_SUMS] + sums[i]
            for i in T.unroll(1, _SUMS):
                sums[0] = sums[0] + sums[i]
            data[group * _THREADS + thread] = sums[0]


@T.prim_func(s_tir=True)
def _copy(source: T.Buffer((_FLOATS,), "float32"), result: T.Buffer((_FLOATS,), "float32")):  # type: ignore[no-untyped-def, valid-type]
    for group in T.thread_binding(_GROUPS, thread="blockIdx.x"):
        for thread in T.thread_binding(_THREADS, thread="threadIdx.x"):
            for i in T.unroll(_VECTORS_EACH):
                for lane in T.vectorized(4):
                    result[((group * _VECTORS_EACH + i) * _THREADS + thread) * 4 + lane] = source[
                        ((group * _VECTORS_EACH + i) * _THREADS + thread) * 4 + lane
                    ]


def measure_limits(index: int = 0) -> Limits:
    """The best of several runs. It takes a few seconds."""
    device = open_device(index)
    # Zeros keep every sum finite and normal, run after run.
    a, b = (device.upload(np.zeros(_FLOATS, np.float32)) for _ in range(2))
    copy_seconds = min(
        _best_seconds(device, _launcher(device, _copy, [a, b], _GROUPS)),
        _best_seconds(device, lambda recording: recording.copy(a, b)),
    )
    return Limits(
        FMA_PROBE_FLOPS / _best_seconds(device, fma_probe(device)) / 1e9, 2 * a.size / copy_seconds / 1e9
    )


def fma_probe(device: Device) -> Callable[[Recording], None]:
    """Records a dispatch that does `FMA_PROBE_FLOPS` and next to nothing else."""
    return _launcher(device, _multiply_add, [device.upload(np.zeros(_FLOATS, np.float32))], _FMA_GROUPS)


def _launcher(
    device: Device, func: tvm.tirx.PrimFunc, tensors: list[Buffer], groups: int
) -> Callable[[Recording], None]:
    functions = Functions(tvm.IRModule({"probe": func.without_attr("global_symbol")}), device.info, Names())
    functions.call("probe", [Tensor("", "float32", (_FLOATS,))] * len(tensors), 0)
    pipeline = device.build(functions.kernels[0])
    return lambda recording: recording.dispatch(pipeline, tensors, [groups, _THREADS])


def _best_seconds(device: Device, record: Callable[[Recording], None]) -> float:
    """Of one command, repeated until the cost of a submit no longer shows."""
    once = device.record()
    record(once)
    repeats = max(1, round(_SECONDS_A_RUN / min(seconds_of(once.run) for _ in range(2))))
    many = device.record()
    for _ in range(repeats):
        record(many)
    return min(seconds_of(many.run) for _ in range(_RUNS)) / repeats

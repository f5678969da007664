"""Kernels with which the runtime is tested."""

import functools

import tvm
from tvm.script import tirx as T

from targets import vulkan
from targets.vulkan.compiler.spirv import codegen


@T.prim_func(s_tir=True)
def add(source: T.handle, result: T.handle, amount: T.int32):
    n = T.int32()
    x = T.match_buffer(source, (n,), "int32")
    y = T.match_buffer(result, (n,), "int32")
    for i in T.thread_binding(n, thread="blockIdx.x"):
        y[i] = x[i] + amount


@T.prim_func(s_tir=True)
def scramble(y: T.Buffer((1,), "int32"), rounds: T.int32):
    for i in T.thread_binding(1, thread="blockIdx.x"):
        for k in range(rounds):
            y[i] = y[i] * 31 + k


@functools.cache
def kernel_of(func):
    kernels = []
    codegen.observers.append(kernels.append)
    try:
        tvm.compile(func, vulkan.target())
    finally:
        codegen.observers.remove(kernels.append)
    return kernels[0]


def record_add(recording, pipeline, source, result, amount):
    count = source.size // 4
    scalars = [amount if scalar.name == "amount" else count for scalar in pipeline.kernel.scalars]
    tensors = {False: source, True: result}
    recording.dispatch(pipeline, [tensors[b.writes] for b in kernel_of(add).bindings], [*scalars, count])

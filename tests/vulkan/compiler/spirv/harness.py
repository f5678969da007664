"""Runs small TIR programs through TVM's own lowering and our emitter."""

from dataclasses import replace

import numpy as np
import pytest
import tvm
from tvm import te

from targets import vulkan
from targets.vulkan.compiler.target import to_target
from targets.vulkan.device.info import Feature
from tests.drivers import QUICK_LLVM

FLOAT_FEATURES = {"float64": Feature.FLOAT64}


def device_target(bare=False):
    """The device's target. A bare one has no optional integer or storage feature, as on a cheap phone."""
    info = vulkan.devices()[0]
    if bare:
        info = replace(info, features=info.features & set(FLOAT_FEATURES.values()))
    return to_target(info)


def run(func, *arguments, target=None):
    """Call a scheduled PrimFunc, and give its arrays' contents afterwards."""
    # Called itself, the executable would go through a C compiler.
    compiled = tvm.compile(func, (target or device_target()).with_host(QUICK_LLVM)).mod
    on_device = [tvm.runtime.tensor(a, tvm.vulkan(0)) if isinstance(a, np.ndarray) else a for a in arguments]
    compiled(*on_device)
    return [a.numpy() for a in on_device if isinstance(a, tvm.runtime.Tensor)]


def elementwise_func(function, *arrays):
    """`function` takes a scalar of each array and gives a list of scalars."""
    inputs = [te.placeholder(a.shape, str(a.dtype), name=f"x{i}") for i, a in enumerate(arrays)]
    outputs = te.compute(arrays[0].shape, lambda i: list(function(*(x[i] for x in inputs))), name="y")
    outputs = list(outputs) if isinstance(outputs, tuple | list) else [outputs]
    module = tvm.IRModule({"main": te.create_prim_func([*inputs, *outputs])})
    with tvm.target.Target("vulkan"):
        return tvm.s_tir.transform.DefaultGPUSchedule()(module)["main"], outputs


def elementwise(function, *arrays, bare=False):
    func, outputs = elementwise_func(function, *arrays)
    results = [np.zeros(arrays[0].shape, str(output.dtype)) for output in outputs]
    return run(func, *arrays, *results, target=device_target(bare))[len(arrays) :]


def is_refused(dtype):
    """Where the device lacks `dtype`, checks that it is refused by name."""
    feature = FLOAT_FEATURES.get(dtype)
    if feature is None or feature in vulkan.devices()[0].features:
        return False
    with pytest.raises(vulkan.UnsupportedError, match=feature.value):
        elementwise(lambda x: [x * x], np.ones(3, dtype))
    return True

"""Small Relax modules from Python functions, and their results on each class of device."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from tvm import relax, tirx

from targets import vulkan
from targets.vulkan.api.model import CompiledModel, open_model
from targets.vulkan.compiler import driver
from targets.vulkan.compiler.importing import import_model
from targets.vulkan.compiler.spirv import codegen
from targets.vulkan.device.info import DeviceClass
from targets.vulkan.plan.expression import evaluate
from targets.vulkan.plan.request import Precision
from targets.vulkan.runtime.model_file import ModelFile
from targets.vulkan.support.measure import relative_error
from tests.drivers import EVERY_DRIVER

# For `device_for`. The CPU configs depend on the driver, and the others are compiled once for all.
each_device_class = pytest.mark.parametrize(
    "device_class",
    [
        pytest.param(
            kind,
            id=kind.value,
            marks=pytest.mark.sampled if kind == DeviceClass.CPU else pytest.mark.all_drivers,
        )
        for kind in DeviceClass
    ],
)


def random(*shape, seed=0, dtype="float32"):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def make_module(function, types, num_input=None):
    """`types` are (shape, dtype) pairs, where a size may be a name."""
    names = {size: tirx.Var(size, "int64") for shape, _ in types for size in shape if isinstance(size, str)}
    params = [
        relax.Var(f"x{i}", relax.TensorType([names.get(size, size) for size in shape], dtype))
        for i, (shape, dtype) in enumerate(types)
    ]
    builder = relax.BlockBuilder()
    with builder.function("main", params, {"num_input": len(params) if num_input is None else num_input}):
        with builder.dataflow():
            result = builder.emit_output(function(*params))
        builder.emit_func_output(result)
    return builder.get()


def device_as(device_class):
    return replace(vulkan.devices()[0], device_class=device_class)


def device_for(device_class):
    is_cpu = device_class == DeviceClass.CPU
    return device_as(device_class) if is_cpu else replace(EVERY_DRIVER, device_class=device_class)


class OnEveryDevice(CompiledModel):
    """Gives device 0's answers, once each other device in sight has agreed with them."""

    def __init__(self, plan, weights):
        super().__init__(ModelFile.of({"main": (plan, weights)}))
        self._others = [CompiledModel.opened(self._file, index) for index in range(1, len(vulkan.devices()))]

    def _run(self, inputs, into=None):
        results = super()._run(inputs, into)
        for other in self._others:
            for (_, actual), (_, expected) in zip(other._run(inputs), results, strict=True):
                assert relative_error(actual, expected) <= 1e-5, vulkan.devices()[other._device].driver
        return results


def compile_graph(function, inputs, weights=(), device=None, shapes=None, precision="fp32"):
    """A model of `function`, compiled for `device` and opened on the local one."""
    shapes = [*(shapes or [x.shape for x in inputs]), *(weight.shape for weight in weights)]
    types = [(shape, str(array.dtype)) for shape, array in zip(shapes, [*inputs, *weights], strict=True)]
    imported = import_model(make_module(function, types, len(inputs)), weights=list(weights))
    compiled = driver.compile_plan(imported, device or vulkan.devices()[0], precision=Precision(precision))
    return (
        OnEveryDevice(*compiled) if device and device.name == EVERY_DRIVER.name else open_model(*compiled, 0)
    )


def dispatched(model, *inputs):
    """For each dispatch, the operators of its kernel."""
    feeds = {f"x{i}": x for i, x in enumerate(inputs)}
    return [list(time.source.operators) for time in model._dispatch_times(feeds)]


def launches(plan, weights, device, **sizes):
    """What the plan would dispatch on such a device, where its inputs' symbolic sizes have these values."""
    inputs = [np.empty([evaluate(size, sizes) for size in port.shape], port.dtype) for port in plan.inputs]
    return ModelFile.of({"main": (plan, weights)}).trace(inputs, device)


def statistics(model):
    return model._open().statistics()


@contextmanager
def emitted_kernels():
    """A list that gains each kernel that is emitted inside."""
    kernels = []
    codegen.observers.append(kernels.append)
    try:
        yield kernels
    finally:
        codegen.observers.remove(kernels.append)


def assert_matches(actual, expected, tolerance=1e-5):
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * max(1, np.nanmax(np.abs(expected))))


def check(function, reference, inputs, weights=(), *, device=None, shapes=None, tolerance=1e-5):
    """Compare with `reference`, which works on PyTorch tensors. Gives what `dispatched` does."""
    import torch

    model = compile_graph(function, inputs, weights, device, shapes)
    tensors = [torch.from_numpy(array) for array in (*inputs, *weights)]
    expected = reference(*(t.double() if t.is_floating_point() else t for t in tensors))
    assert_matches(model(*inputs), expected.numpy(), tolerance)
    return dispatched(model, *inputs)

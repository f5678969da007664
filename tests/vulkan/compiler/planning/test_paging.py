"""Activations that are larger than one binding, on a device whose limit is made tiny."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from tvm import relax, tirx
from tvm.relax import op
from tvm.script.ir_builder import tirx as T

from relax_passes.ir.multi_dispatch import emit_multi_dispatch
from relax_passes.ir.statements import assign, for_each
from targets import vulkan
from targets.vulkan.api.model import open_model
from targets.vulkan.compiler import driver
from targets.vulkan.compiler.importing import import_model
from targets.vulkan.device.info import DeviceClass, Feature
from targets.vulkan.device.profiles import PROFILES
from targets.vulkan.plan.steps import Dispatch, all_steps
from tests.vulkan.graphs import assert_matches, device_as, make_module, random, softmax

# It is no power of two, so a page is smaller.
LIMIT = 10_000


def compile_plan(function, types, weights=(), device=PROFILES["desktop"], limit=LIMIT, **options):
    types = [*types, *((weight.shape, str(weight.dtype)) for weight in weights)]
    imported = import_model(make_module(function, types, len(types) - len(weights)), weights=list(weights))
    return driver.compile_plan(imported, replace(device, max_storage_buffer_bytes=limit), **options)


def run(model, *inputs):
    """The outputs, and the kernels that ran. The real device would not enforce the limit."""
    times = model._dispatch_times({f"x{i}": x for i, x in enumerate(inputs)})
    bindings = {kernel.name: len(kernel.bindings) for kernel in model._plan.kernels}
    assert all(time.bytes <= LIMIT * bindings[time.kernel] for time in times)
    return model(*inputs), [time.kernel for time in times]


def check(function, expected, inputs, weights=(), device=None):
    types = [(x.shape, str(x.dtype)) for x in inputs]
    model = open_model(*compile_plan(function, types, weights, device or vulkan.devices()[0]), 0)
    actual, kernels = run(model, *inputs)
    assert_matches(actual, expected)
    assert any(name.endswith("_paged") for name in kernels)


def upscaler(x, first, second):
    return op.nn.conv2d(op.nn.relu(op.nn.conv2d(x, first, padding=1)), second, padding=1)


def expected_upscaling(*arrays):
    x, first, second = map(torch.from_numpy, arrays)
    return torch.conv2d(torch.conv2d(x, first, padding=1).relu(), second, padding=1).numpy()


FILTERS = [random(8, 3, 3, 3), random(3, 8, 3, 3)]


@pytest.mark.device
@pytest.mark.one_driver
@pytest.mark.parametrize("device_class", [DeviceClass.CPU, DeviceClass.MOBILE])
def test_convolutions(device_class):
    x = random(1, 3, 23, 29)
    check(upscaler, expected_upscaling(x, *FILTERS), [x], FILTERS, device_as(device_class))


@pytest.mark.device
def test_rows_and_a_transpose():
    x = random(70, 90)
    check(lambda x: op.nn.softmax(op.permute_dims(x)), softmax(x.T), [x])


@pytest.mark.device
@pytest.mark.one_driver
@pytest.mark.parametrize("dtype", ["float16", "int8", "int64"])
@pytest.mark.parametrize("has_features", [False, True])
def test_a_gather_of_each_width(dtype, has_features):
    """Without the features, narrow elements are stored by atomics, and wide ones as two words."""
    count = 24_000 // np.dtype(dtype).itemsize + 1
    table = (random(count) * 30).astype(dtype)
    ids = np.random.default_rng(0).integers(-5, count + 5, count // 2, np.int32)
    device = vulkan.devices()[0]
    if not has_features:
        device = replace(
            device, features=device.features - {Feature.INT64, Feature.STORAGE8, Feature.STORAGE16}
        )
    expected = table.take(ids, mode="clip")
    check(lambda table, ids: op.take(table, ids, 0, mode="clip"), expected, [table, ids], device=device)


@pytest.mark.device
@pytest.mark.one_driver
def test_operators_of_several_dispatches():
    x = np.random.default_rng(0).integers(0, 100, 6000, np.int32)
    check(lambda x: op.cumsum(op.sort(x), 0, "int32"), np.sort(x).cumsum(), [x])


@pytest.mark.device
@pytest.mark.one_driver
def test_symbolic_sizes_take_pages_only_when_they_must():
    types, device = [((1, 3, "h", "w"), "float32")], device_as(DeviceClass.MOBILE)
    model = open_model(*compile_plan(upscaler, types, FILTERS, device, typical={"h": 16, "w": 16}), 0)
    for height, width, is_paged in [(9, 11, False), (17, 20, True), (32, 32, True), (16, 16, False)]:
        x = random(1, 3, height, width)
        actual, kernels = run(model, x)
        assert_matches(actual, expected_upscaling(x, *FILTERS))
        assert any(name.endswith("_paged") for name in kernels) == is_paged
    with pytest.raises(vulkan.InputError, match="larger `typical` sizes"):
        model(random(1, 3, 33, 33))


@pytest.mark.device
@pytest.mark.one_driver
def test_a_group_leaves_bindings_for_the_pages():
    inputs = [random(4000, seed=seed) for seed in range(4)]
    device = replace(vulkan.devices()[0], max_storage_buffers=6)
    check(lambda a, b, c, d: a + b + c + d, sum(inputs), inputs, device=device)


def test_sizes_that_stay_small_get_no_second_kernel():
    plan, _ = compile_plan(op.exp, [(("n", 4), "float32")], typical={"n": 100})
    assert len(plan.kernels) == 1


@pytest.mark.parametrize(
    ("size", "message"), [(100_000, "needs 98 buffers .* binds 31"), (1 << 31, "32-bit indices")]
)
def test_what_pages_cannot_hold_is_refused(size, message):
    with pytest.raises(vulkan.UnsupportedError, match=message):
        compile_plan(lambda x: x + relax.const(1.0), [((size,), "float32")])


@pytest.mark.device
@pytest.mark.one_driver
def test_a_scatter_that_adds():
    x, updates = random(6000), random(500)
    ids = np.random.default_rng(0).integers(0, 6000, 500, np.int32)
    ids[1] = ids[0]
    expected = x.copy()
    np.add.at(expected, ids, updates)
    check(lambda *tensors: op.scatter_elements(*tensors, reduction="add"), expected, [x, ids, updates])


@pytest.mark.device
@pytest.mark.one_driver
def test_atomic_additions():
    def count(ids, counts):
        with for_each([6000]) as at:
            assign(counts, at, 0)
        with for_each([9000]) as (i,):
            T.evaluate(tirx.call_intrin("int32", "tirx.atomic_add", tirx.address_of(counts[ids[i]]), 1))

    def histogram(ids):
        builder = relax.BlockBuilder.current()
        return emit_multi_dispatch(builder, "count", count, [ids], [relax.TensorType([6000], "int32")])

    ids = np.random.default_rng(0).integers(0, 6000, 9000, np.int32)
    check(histogram, np.bincount(ids, minlength=6000), [ids])


def test_a_profile_pages_the_product_with_tensor_cores_and_the_one_without():
    types = [((1024, 1024), "float16")] * 2
    plan, _ = compile_plan(
        lambda a, b: op.matmul(a, b, "float32"), types, device=PROFILES["nvidia"], limit=1 << 20
    )
    kernels = [plan.kernels[step.kernel] for step in all_steps(plan.steps) if isinstance(step, Dispatch)]
    assert all(kernel.name.endswith("_paged") for kernel in kernels)
    assert {kernel.matrix_shape for kernel in kernels} == {None, (16, 16, 16)}

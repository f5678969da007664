from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
import torch
from tvm import relax
from tvm.relax import op

from targets import vulkan
from targets.vulkan.device.info import DeviceClass, Feature
from tests.vulkan.graphs import (
    assert_matches,
    compile_graph,
    device_as,
    dispatched,
    make_module,
    random,
)

F = torch.nn.functional
HALF_FEATURES = {Feature.FLOAT16, Feature.STORAGE16}


def half(x):
    return torch.as_tensor(x).half().double()


def weight_bytes(model):
    return sum(weight.nbytes for weight in model._weights.values())


def test_a_device_with_neither_feature_is_refused():
    mod = make_module(op.matmul, [([8, 8], "float32")] * 2)
    with pytest.raises(
        vulkan.UnsupportedError, match="'fp16' needs storageBuffer16BitAccess or shaderFloat16"
    ):
        vulkan.compile(mod, precision="fp16", device="minimum")
    with pytest.raises(vulkan.UnsupportedError, match="'fp8' is not supported. Use one of 'fp32', 'fp16'"):
        vulkan.compile(mod, precision="fp8", device="minimum")


def test_a_weight_beyond_the_range_is_refused():
    mod = make_module(op.matmul, [([8, 8], "float32")] * 2, num_input=1)
    with pytest.raises(vulkan.UnsupportedError, match="beyond ±65504"):
        vulkan.compile(mod, weights=[1e6 * random(8, 8)], precision="fp16", device="mali")


HUGE = relax.const(1e6 * random(32, 32))
PRODUCTS_OF_HUGE_CONSTANTS = {
    "literal": ("fp16", lambda x: op.linear(x, HUGE)),
    "on the left": ("fp16", lambda x: op.matmul(HUGE, x)),
    "joined": ("fp16", lambda x: op.matmul(x, HUGE) * op.matmul(x, relax.const(random(32, 32)))),
    "computed": ("fp16", lambda x: op.matmul(x, op.exp(relax.const(random(32, 32) + 12)))),
    "quantized": ("int4", lambda x: op.linear(x, HUGE)),
}


@pytest.mark.parametrize("case", PRODUCTS_OF_HUGE_CONSTANTS)
def test_a_constant_beyond_the_range_is_refused_in_both_flows(case):
    precision, function = PRODUCTS_OF_HUGE_CONSTANTS[case]
    mod = make_module(function, [([32, 32], "float32")])
    with pytest.raises(vulkan.UnsupportedError, match=f"beyond ±65504, which '{precision}'"):
        vulkan.pipeline(vulkan.target("mali"), precision=precision)(mod)
    with pytest.raises(vulkan.UnsupportedError, match=f"beyond ±65504, which '{precision}'"):
        vulkan.compile(mod, precision=precision, device="mali")


def test_a_constant_that_is_not_narrowed_may_be_of_any_size():
    mod = make_module(lambda x: op.matmul(x, relax.const(random(32, 32))) + HUGE, [([32, 32], "float32")])
    weights = vulkan.compile(mod, precision="fp16", device="mali")._weights.values()
    assert sorted(str(weight.dtype) for weight in weights) == ["float16", "float32"]


def with_features(device, features):
    return replace(device, features=device.features - HALF_FEATURES | features)


@pytest.mark.device
@pytest.mark.one_driver
@pytest.mark.parametrize(
    ("device_class", "features"),
    [
        (DeviceClass.DESKTOP, HALF_FEATURES),
        (DeviceClass.MOBILE, {Feature.STORAGE16}),
        (DeviceClass.CPU, HALF_FEATURES),
    ],
    ids=["desktop", "mobile, with storage only", "cpu"],
)
def test_operands_are_rounded_once_and_all_else_is_float32(device_class, features):
    x, dense = random(1, 5, 6, 7), random(64, 70)
    first, second = random(64, 5, 3, 3), random(64, 64, 3, 3) / 9

    def function(x, first, second, dense):
        y = op.nn.relu(op.nn.conv2d(x, first, padding=1))
        y = op.add(op.nn.conv2d(y, second, padding=1), y)
        return op.multiply(op.matmul(op.permute_dims(y, [0, 2, 3, 1]), dense), relax.const(1e6, "float32"))

    device = with_features(device_as(device_class), features)
    model = compile_graph(function, [x], [first, second, dense], device, precision="fp16")
    y = half(F.conv2d(half(x), half(first), padding=1).relu())
    y = half(F.conv2d(y, half(second), padding=1) + y)
    actual = model(x)
    assert actual.dtype == np.float32
    assert_matches(actual, y.permute(0, 2, 3, 1) @ half(dense) * 1e6, 3e-4)
    assert {weight.dtype for weight in model._weights.values()} == {np.dtype("float16")}
    assert len(model._plan.sources) == 4
    assert all(kernel.features & HALF_FEATURES <= features for kernel in model._plan.kernels)


@pytest.mark.device
@pytest.mark.one_driver
@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 3e-3), ("int8-fp16", 2e-2)])
def test_no_cast_of_a_residual_block_has_a_dispatch_of_its_own(precision, tolerance):
    def function(x, scale, up, down):
        x = op.add(x, op.matmul(x, down))
        normed = op.nn.rms_norm(x, scale, -1)
        return op.add(normed, op.matmul(op.nn.relu(op.matmul(normed, up)), down))

    x, scale, up, down = random(5, 64), random(64), random(64, 64) / 8, random(64, 64, seed=1) / 8
    model = compile_graph(function, [x], [scale, up, down], precision=precision)
    summed = x + x @ down
    normed = summed / np.sqrt(np.mean(summed**2, -1, keepdims=True) + 1e-5) * scale
    assert_matches(model(x), normed + np.maximum(normed @ up, 0) @ down, tolerance)
    assert len(dispatched(model, x)) == 4


@pytest.mark.device
@pytest.mark.one_driver
def test_masks_and_positions_keep_their_range():
    def function(x, positions, mask, w, frequencies):
        x = op.add(op.matmul(x, w), op.sin(op.matmul(positions, frequencies)))
        return op.nn.softmax(op.add(op.matmul(x, op.permute_dims(x)), mask))

    x, w, frequencies = random(4, 16) / 4, random(16, 16) / 4, np.abs(random(1, 16))
    positions, mask = np.float32([[0], [2049], [4099], [70001]]), np.zeros((4, 4), np.float32)
    mask[0], mask[1, 2:] = np.finfo("float32").min, np.finfo("float32").min
    model = compile_graph(function, [x, positions, mask], [w, frequencies], precision="fp16")
    y = x @ w + np.sin(positions @ frequencies)
    assert_matches(model(x, positions, mask), torch.from_numpy(y @ y.T + mask).softmax(-1), 1e-2)


@pytest.mark.device
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_narrow_model_keeps_its_dtypes_and_its_size_and_does_not_overflow(dtype):
    def function(x, w):
        y = op.matmul(x, op.permute_dims(w))
        return op.divide(y, op.sqrt(op.sum(op.multiply(y, y), -1, keepdims=True)))

    x, w = (100 * random(3, 32)).astype(dtype), random(64, 32).astype(dtype)
    model, y = compile_graph(function, [x], [w]), x.astype(float) @ w.astype(float).T
    assert model(x).dtype == dtype and weight_bytes(model) == w.nbytes
    assert_matches(model(x).astype(float), y / np.linalg.norm(y, axis=-1, keepdims=True), 4e-3)


@pytest.mark.device
@pytest.mark.one_driver
def test_what_lies_beside_an_operand_is_not_rounded_and_a_mask_is_no_overflow():
    def function(x, w, mask):
        x = relax.BlockBuilder.current().emit(op.abs(x))
        features, ids = (op.strided_slice(x, [1], [a], [b]) for a, b in ((0, 8), (8, 9)))
        return relax.Tuple([op.add(op.matmul(features, w), op.astype(mask, "float32")), ids])

    x, w, mask = np.abs(random(3, 9)), random(8, 20), np.float16([0, -np.inf] * 10)
    x[:, 8] = [100000, 2049, 7]
    product, ids = compile_graph(function, [x], [w, mask], precision="fp16")(x)
    np.testing.assert_allclose(product, x[:, :8] @ w + mask, atol=2e-2)
    np.testing.assert_array_equal(ids, x[:, 8:])


def test_an_infinite_weight_cannot_be_quantized():
    mod = make_module(op.matmul, [([8, 32], "float32"), ([32, 8], "float32")], num_input=1)
    weight = random(32, 8)
    weight[3, 3] = -np.inf
    with pytest.raises(vulkan.UnsupportedError, match="beyond ±65504, which 'int8'"):
        vulkan.compile(mod, weights=[weight], precision="int8", device="mali")

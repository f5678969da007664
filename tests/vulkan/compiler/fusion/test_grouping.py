from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tvm import relax, te
from tvm.relax import op

from targets import vulkan
from tests.vulkan.graphs import (
    assert_matches,
    check,
    compile_graph,
    device_for,
    dispatched,
    each_device_class,
    random,
)

pytestmark = pytest.mark.device


@each_device_class
@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_pad_and_upsampling_are_loaders(mode, device_class):
    def network(x, w):
        larger = op.image.resize2d(
            x,
            (6, 8),
            method="nearest_neighbor",
            coordinate_transformation_mode="asymmetric",
            rounding_method="floor",
        )
        return op.nn.conv2d(op.nn.pad(larger, [0, 0, 0, 0, 1, 2, 2, 1], mode), w)

    def reference(x, w):
        return F.conv2d(F.pad(F.interpolate(x, scale_factor=2), (2, 1, 1, 2), mode), w)

    kernels = check(
        network, reference, [random(1, 8, 3, 4)], [random(8, 8, 3, 3)], device=device_for(device_class)
    )
    assert len(kernels) == 1


def test_transposes_reshapes_and_concatenation_are_loaders():
    kernels = check(
        lambda a, b, w: op.matmul(op.reshape(op.permute_dims(op.concat([a, b], 1), [1, 0, 2]), (5, 12)), w),
        lambda a, b, w: torch.cat([a, b], 1).permute(1, 0, 2).reshape(5, 12) @ w,
        [random(3, 2, 4), random(3, 3, 4)],
        [random(12, 7)],
    )
    assert len(kernels) == 1


def test_split_folds_into_its_readers():
    def gated(x):
        halves = op.split(x, 2, 1)
        return op.sigmoid(halves[0]) * halves[1]

    assert len(check(gated, lambda x: x[:, :5].sigmoid() * x[:, 5:], [random(3, 10)])) == 1


@pytest.mark.one_driver
def test_split_at_indices_that_go_back():
    x, indices = random(10, 2), [4, 2, 3, 12]
    parts = compile_graph(lambda x: [op.split(x, indices)[i] for i in range(5)], [x])(x)
    for actual, wanted in zip(parts, np.split(x, indices), strict=True):
        np.testing.assert_array_equal(actual, wanted)


def test_residual_block_with_batch_norm_is_two_kernels():
    def block(x, first, second, scale, shift, mean, variance):
        y = op.nn.batch_norm(
            op.nn.conv2d(x, first, padding=1), scale, shift, mean, variance, 1, training=False
        )[0]
        return op.nn.relu(op.nn.conv2d(op.nn.relu(y), second) + x)

    def reference(x, first, second, scale, shift, mean, variance):
        y = F.batch_norm(F.conv2d(x, first, padding=1), mean, variance, scale, shift)
        return F.relu(F.conv2d(F.relu(y), second) + x)

    weights = [
        random(7, 5, 3, 3),
        random(5, 7, 1, 1),
        *(abs(random(7, seed=seed)) + 0.1 for seed in range(4)),
    ]
    assert len(check(block, reference, [random(1, 5, 6, 6)], weights)) == 2


@each_device_class
def test_channel_padding_stays_zero_under_any_operator(device_class):
    """log(0) and 1/0 in the padding would reach the next convolution as NaN."""
    check(
        lambda x, a, b: op.nn.conv2d(op.log(relax.const(1.0) / op.nn.conv2d(x, a)), b),
        lambda x, a, b: F.conv2d((1 / F.conv2d(x, a)).log(), b),
        [abs(random(1, 2, 4, 4)) + 1],
        [abs(random(5, 2, 1, 1)), random(3, 5, 1, 1)],
        device=device_for(device_class),
    )


def test_packed_tensor_is_flattened_in_its_true_order():
    check(
        lambda x, a, b: op.matmul(op.reshape(op.nn.conv2d(x, a), (2, 60)), b),
        lambda x, a, b: F.conv2d(x, a).reshape(2, 60) @ b,
        [random(2, 3, 3, 4)],
        [random(5, 3, 1, 1), random(60, 3)],
    )


def test_intermediate_that_is_also_an_output():
    def network(x, w):
        y = op.nn.conv2d(x, w)
        return y, op.nn.conv2d(op.nn.relu(y), w)

    x, w = random(1, 3, 4, 4), random(3, 3, 1, 1)
    first, second = compile_graph(network, [x], [w])(x)
    expected = np.einsum("nchw,oc->nohw", x, w[..., 0, 0])
    assert_matches(first, expected)
    assert_matches(second, np.einsum("nchw,oc->nohw", np.maximum(expected, 0), w[..., 0, 0]))


def test_queries_keys_and_values_are_one_matmul():
    def network(x, *weights):
        q, k, v = (
            op.reshape(op.linear(x, w, b), (1, 9, 2, 8))
            for w, b in zip(weights[:3], weights[3:], strict=True)
        )
        return op.nn.attention(q, k, v)

    def reference(x, *weights):
        q, k, v = (
            F.linear(x, w, b).reshape(1, 9, 2, 8).transpose(1, 2)
            for w, b in zip(weights[:3], weights[3:], strict=True)
        )
        return F.scaled_dot_product_attention(q, k, v).transpose(1, 2)

    weights = [
        *(random(16, 12, seed=seed) / 4 for seed in range(3)),
        *(random(16, seed=seed) for seed in range(3)),
    ]
    assert len(check(network, reference, [random(1, 9, 12)], weights)) == 2


@pytest.mark.parametrize(
    "network", [lambda *xs: op.concat(xs, 0), lambda *xs: sum(xs[1:], xs[0])], ids=["concat", "sum"]
)
def test_groups_stay_within_the_binding_limit(network):
    inputs = [random(2, 3, seed=seed) for seed in range(11)]
    model = compile_graph(network, inputs, device=replace(vulkan.devices()[0], max_storage_buffers=4))
    result = model(*inputs)
    assert_matches(result, np.concatenate(inputs) if len(result) > 2 else sum(inputs))
    assert max(len(kernel.bindings) for kernel in model._plan.kernels) == 4
    assert len(dispatched(model, *inputs)) <= 6


@each_device_class
@pytest.mark.parametrize("shape", [(2, 2, 2), (4, 2, 8), (3, 4, 5), (32, 2, 4)], ids=str)
def test_roll_by_modular_indexing(shape, device_class):
    def rolled(tensor):
        return te.compute(
            shape, lambda *at: tensor(*((i + 1) % size for i, size in zip(at, shape, strict=True)))
        )

    def roll(x):
        return relax.BlockBuilder.current().call_te(rolled, x)

    check(roll, lambda x: x.roll((-1, -1, -1), (0, 1, 2)), [random(*shape)], device=device_for(device_class))


@each_device_class
def test_shifted_and_reversed_views_of_a_repeated_tensor(device_class):
    def views(x):
        twice = op.repeat(x, 2, 1)
        return op.strided_slice(twice, [1], [1], [5]), op.flip(op.strided_slice(twice, [1], [0], [3]), 1)

    x = random(4, 3, 8)
    shifted, mirrored = compile_graph(views, [x], device=device_for(device_class))(x)
    np.testing.assert_array_equal(shifted, x.repeat(2, 1)[:, 1:5])
    np.testing.assert_array_equal(mirrored, x.repeat(2, 1)[:, 2::-1])

"""Quantized tensors through the packed layout and the integer kernels, against exact integer arithmetic."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from tvm import relax
from tvm.relax import op

from targets import vulkan
from targets.vulkan.device.info import DeviceClass, Feature
from tests.vulkan.graphs import compile_graph, device_as, dispatched

pytestmark = pytest.mark.device
F = torch.nn.functional
seeded = settings(derandomize=True, deadline=None, database=None, phases=[Phase.generate])
bytes_ = st.sampled_from(["int8", "uint8"])
channel_counts = st.sampled_from([1, 2, 3, 5, 7, 16, 19, 33])


def integers(shape, dtype, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def centred(values, zero_point):
    return op.subtract(op.astype(values, "int32"), op.astype(zero_point, "int32"))


@st.composite
def devices(draw):
    """Any class's configs, with and without 8-bit storage and the dot product."""
    device = device_as(draw(st.sampled_from(DeviceClass)))
    lacking = draw(st.sets(st.sampled_from([Feature.STORAGE8, Feature.INTEGER_DOT])))
    return replace(device, features=device.features - lacking)


def convolution(rank):
    return getattr(op.nn, f"conv{rank}d"), getattr(F, f"conv{rank}d")


@settings(seeded, max_examples=8)
@given(
    devices(),
    st.sampled_from(["int8", "uint8", "int32"]),
    st.integers(1, 3),
    channel_counts,
    st.integers(1, 3),
)
def test_packing_and_unpacking_change_no_bit(device, dtype, batch, channels, rank):
    """A convolution by the identity wants its input packed, and packs its result."""
    x = integers((batch, channels, *(3, 2, 5)[:rank]), dtype)
    identity = np.eye(channels, dtype=dtype).reshape(channels, channels, *[1] * rank)

    def function(x, identity):
        flipped = op.bitwise_not(x)
        same = op.astype(convolution(rank)[0](flipped, identity, out_dtype="int32"), dtype)
        return op.flip(same, 2)

    model = compile_graph(function, [x], [identity], device)
    np.testing.assert_array_equal(model(x), np.flip(~x, 2), strict=True)


@pytest.mark.one_driver
@settings(seeded, max_examples=5)
@given(
    devices(), bytes_, bytes_, st.integers(1, 2), channel_counts, channel_counts, st.integers(1, 3), st.data()
)
def test_padding_never_leaks(device, dtype, weight_dtype, batch, channels, filters, rank, data):
    """A requantized result is packed. Then it is convolved, pooled, reduced, concatenated and reshaped."""
    zero_point = np.array(data.draw(st.integers(np.iinfo(dtype).min, np.iinfo(dtype).max)), dtype)
    x = integers((batch, channels, *(4, 3, 2)[:rank]), dtype)
    first, second = (integers((filters, n, *[3] * rank), weight_dtype) for n in (channels, filters))
    weight_zero = integers((filters, *[1] * (rank + 1)), weight_dtype)
    ours, theirs = convolution(rank)

    def function(x, given_zero, first, second, weight_zero):
        sums = ours(centred(x, given_zero), op.astype(first, "int32"), padding=1)
        y = relax.BlockBuilder.current().emit(op.astype(sums, dtype))
        again = ours(centred(y, relax.const(zero_point)), centred(second, weight_zero), padding=1)
        pooled = getattr(op.nn, f"max_pool{rank}d")(y, 2)
        joined = op.concat([y, x], 1)
        return relax.Tuple(
            [again, pooled, op.min(y, 1), op.sum(op.astype(y, "int32"), 1), joined, op.flatten(y)]
        )

    def exact(x, weight):
        return theirs(
            torch.from_numpy(x.astype(float) - zero_point), torch.from_numpy(weight), padding=1
        ).numpy()

    y = exact(x, first.astype(float)).astype(np.int64).astype(dtype)
    pooled = getattr(F, f"max_pool{rank}d")(torch.from_numpy(y.astype(float)), 2, 1).numpy()
    again = exact(y, second.astype(float) - weight_zero)
    expected = [again, pooled, y.min(1), y.astype(int).sum(1), np.concatenate([y, x], 1), y.ravel()]
    model = compile_graph(function, [x, zero_point], [first, second, weight_zero], device)
    for actual, wanted in zip(model(x, zero_point), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)


@settings(seeded, max_examples=6)
@given(devices(), bytes_, bytes_, st.sampled_from([1, 9]), st.sampled_from([7, 32, 70]), channel_counts)
def test_matmul_with_both_zero_points(device, dtype, weight_dtype, rows, k_size, columns):
    a, b = integers((2, rows, k_size), dtype), integers((k_size, columns), weight_dtype)
    a_zero, b_zero = integers((), dtype), integers((columns,), weight_dtype)
    model = compile_graph(
        lambda a, a_zero, b, b_zero: op.matmul(centred(a, a_zero), centred(b, b_zero)),
        [a, a_zero],
        [b, b_zero],
        device,
    )
    np.testing.assert_array_equal(model(a, a_zero), (a.astype(int) - a_zero) @ (b.astype(int) - b_zero))
    uses_dot = any(Feature.INTEGER_DOT in kernel.features for kernel in model._plan.kernels)
    assert uses_dot == (k_size >= 16 and Feature.INTEGER_DOT in device.features)


def test_a_dequantized_product_and_its_requantization_are_one_kernel():
    a, b = integers((5, 64), "uint8"), integers((24, 64), "int8")
    scales = np.linspace(0.01, 0.02, 24, dtype="float32")

    def function(a, b, scales):
        left = op.multiply(op.astype(centred(a, relax.const(3, "uint8")), "float32"), relax.const(0.5))
        right = op.multiply(op.astype(op.astype(b, "int32"), "float32"), scales)
        return op.astype(op.clip(op.round(op.matmul(left, op.permute_dims(right))), -128, 127), "int8")

    model = compile_graph(function, [a], [b, scales[:, None]], vulkan.devices()[0])
    expected = np.clip(np.round((a - 3.0) * 0.5 @ (b * scales[:, None].astype(float)).T), -128, 127)
    assert np.abs(model(a) - expected).max() <= 1 and (model(a) != expected).mean() < 0.02
    assert len(dispatched(model, a)) == 1
    assert max(model._weights.values(), key=np.size).dtype == np.int8

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tvm import relax
from tvm.relax import op

from relax_passes.operators.attention import Attention, attend
from targets import cpu
from targets.vulkan.device.info import DeviceClass
from targets.vulkan.device.profiles import PROFILES
from tests.vulkan.graphs import (
    assert_matches,
    check,
    compile_graph,
    device_as,
    device_for,
    each_device_class,
    make_module,
    random,
)

pytestmark = pytest.mark.device


def attention(q, k, v, mask=None, **options):
    heads_first = (x.transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(*heads_first, mask, enable_gqa=True, **options).transpose(1, 2)


@each_device_class
def test_odd_sizes_with_a_broadcast_bias(device_class):
    inputs = [random(2, 19, 3, 10), random(2, 37, 3, 10), random(2, 37, 3, 6), random(2, 1, 1, 37)]
    inputs[3][0, ..., :20] = -float("inf")
    assert check(op.nn.attention, attention, inputs, device=device_for(device_class)) == [["attention_bias"]]


@each_device_class
@pytest.mark.parametrize(("corner", "diagonal"), [("TopLeft", 0), ("BottomRight", 15)])
def test_causal_with_shared_key_heads(corner, diagonal, device_class):
    check(
        lambda q, k, v: op.nn.attention(q, k, v, causal_mask=corner),
        lambda q, k, v: attention(q, k, v, torch.ones(20, 35).tril(diagonal).bool()),
        [random(1, 20, 4, 16), random(1, 35, 2, 16), random(1, 35, 2, 16, seed=1)],
        device=device_for(device_class),
    )


def test_symbolic_length():
    model = compile_graph(lambda x: op.nn.attention(x, x, x), [random(1, 2, 2, 8)], shapes=[(1, "n", 2, 8)])
    for length in (1, 41):
        x = random(1, length, 2, 8)
        assert_matches(model(x), attention(*[torch.from_numpy(x)] * 3))


def described(description):
    return lambda *operands: attend(relax.BlockBuilder.current(), description, *operands)


def expected(description, q, k, v, first):
    """`first` is the position of each sequence's first query."""
    k, v = (x.astype("float64").repeat(q.shape[2] // k.shape[2], 2) for x in (k, v))
    scores = np.einsum("bqhd,bkhd->bhqk", q, k) * description.scale
    scores = np.tanh(scores / description.soft_cap) * description.soft_cap
    distance = np.arange(k.shape[1]) - (np.arange(q.shape[1]) + first[:, None])[:, None, :, None]
    weights = np.exp(scores) * (distance >= -description.before) * (distance <= description.after)
    return np.einsum("bhqk,bkhd->bqhd", weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300), v)


EVERYTHING = Attention(0.9, before=37, after=2, origin="cache", soft_cap=1.5, zero_if_unseen=True)


def over_a_cache(width):
    """The last sequence's later queries stand so far past the keys that they see none."""
    return [random(3, 5, 4, width), random(3, 150, 2, width), random(3, 150, 2, 6), np.int32([0, 101, 184])]


@each_device_class
def test_a_window_and_a_soft_cap_over_a_cache(device_class):
    inputs = over_a_cache(8)
    model = compile_graph(described(EVERYTHING), inputs, device=device_for(device_class))
    assert [source.operators for source in model._plan.sources] == [("attention",)]
    assert_matches(model(*inputs), expected(EVERYTHING, *inputs))
    assert not model(*inputs)[2, 3:].any()


@pytest.mark.one_driver
def test_the_description_means_the_same_where_no_fused_kernel_takes_it():
    inputs = over_a_cache(260)
    module = make_module(described(EVERYTHING), [(x.shape, str(x.dtype)) for x in inputs])
    assert_matches(cpu.run(module, "main", inputs)[0], expected(EVERYTHING, *inputs))
    model = compile_graph(described(EVERYTHING), inputs, device=PROFILES["minimum"])
    assert_matches(model(*inputs), expected(EVERYTHING, *inputs))


@pytest.mark.one_driver
def test_a_window_longer_than_any_tensor_is_none():
    q = random(1, 5, 1, 8)
    function = described(Attention(before=2**31 - 1, after=2**63 - 1))
    check(lambda q: function(q, q, q), lambda q: attention(q, q, q), [q])


@pytest.mark.one_driver
@pytest.mark.parametrize("width", [8, 260])
def test_relaxs_window_counts_the_querys_own_key(width):
    check(
        lambda q, k: op.nn.attention(q, k, k, causal_mask="BottomRight", window_size=3),
        lambda q, k: attention(q, k, k, torch.ones(4, 9).tril(5).triu(3).bool()),
        [random(1, 4, 1, width), random(1, 9, 1, width)],
    )


@pytest.mark.one_driver
@pytest.mark.parametrize("device_class", [DeviceClass.CPU, DeviceClass.DESKTOP])
def test_nan_reaches_the_queries_that_see_it_and_no_keys_read_nothing(device_class):
    q, k = random(1, 3, 1, 8), random(1, 70, 1, 8)
    shapes = [q.shape, (1, "keys", 1, 8)]
    function = described(Attention(after=0, origin="last_key", zero_if_unseen=True))
    model = compile_graph(
        lambda q, k: function(q, k, op.zeros_like(k)), [q, k], [], device_as(device_class), shapes
    )
    k[0, 69] = np.nan
    assert np.isnan(model(q, k)).all(-1).ravel().tolist() == [False, False, True]
    assert not model(q, k[:, :0]).any()


@pytest.mark.one_driver
@pytest.mark.parametrize("device_class", [DeviceClass.CPU, DeviceClass.DESKTOP])
def test_a_mask_hides_a_key_of_nan_where_a_bias_does_not_and_no_keys_give_zeros(device_class):
    def function(q, k, v, hidden, bias):
        masked = op.where(hidden, relax.const(-np.inf, "float32"), op.matmul(q, k))
        return relax.Tuple([op.matmul(op.nn.softmax(s), v) for s in (masked, op.matmul(q, k) + bias)])

    q, k, v, hidden = random(2, 5, 16) / 4, random(2, 16, 7), random(2, 7, 16), np.arange(7) >= 5
    k[0, :, 5], k[0, 0, 6] = np.nan, np.inf
    inputs = [q, k, v, hidden, np.where(hidden, -np.inf, 0).astype(np.float32)]
    shapes = [q.shape, (2, 16, "n"), (2, "n", 16), ("n",), ("n",)]
    model = compile_graph(function, inputs, device=device_as(device_class), shapes=shapes)
    masked, biased = model(*inputs)
    expected = torch.tensor(q @ k[..., :5]).softmax(-1).numpy() @ v[:, :5]
    assert_matches(masked, expected)
    assert_matches(biased, np.stack([np.full_like(expected[0], np.nan), expected[1]]))
    assert not any("softmax" in source.operators for source in model._plan.sources)
    for result in model(q, k[..., :0], v[:, :0], hidden[:0], inputs[4][:0]):
        np.testing.assert_array_equal(result, np.zeros_like(expected))

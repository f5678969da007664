"""What ONNX Runtime's transformer optimizer writes.

Where ONNX Runtime runs an operator only on CUDA, the reference is PyTorch or the unfused graph.
"""

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from transformers.models.t5.modeling_t5 import T5Attention

from targets import vulkan
from tests.frontends.onnx.graphs import Graph, differences, normal, run_reference

pytestmark = [pytest.mark.device, pytest.mark.one_driver]


def assert_gives(g, expected):
    actual = vulkan.compile(g.model(also=expected)).run(g.feeds)
    assert not list(differences(actual, {name: np.asarray(x) for name, x in expected.items()}, 1e-5))


def tensors(*shapes):
    return [torch.from_numpy(normal(*shape, seed=seed)) for seed, shape in enumerate(shapes)]


def test_diffusion_layers():
    g = Graph()
    image, weight, scale, shift, skip, matrix = tensors(
        (2, 5, 5, 4), (4, 3, 3, 4), (4,), (4,), (2, 4), (4, 4)
    )
    x = g.input(image, "batch")
    convolved = g.microsoft("NhwcConv", x, weight, shift, pads=[1] * 4)
    normed, total = g.microsoft(
        "SkipGroupNorm", convolved, scale, shift, g.input(skip), scale, groups=2, activation=1, outputs=2
    )
    plain = g.microsoft(
        "GroupNorm", g.Transpose(x, perm=[0, 3, 1, 2]), scale, shift, groups=4, channels_last=0
    )
    gelu = g.microsoft("GemmFastGelu", x, matrix, shift)

    planes = image.movedim(3, 1)
    summed = F.conv2d(planes, weight.movedim(3, 1), shift, padding=1) + (skip + scale)[..., None, None]
    expected = {
        normed: F.silu(F.group_norm(summed, 2, scale, shift)).movedim(1, 3),
        total: summed.movedim(1, 3),
        plain: F.group_norm(planes, 4, scale, shift),
        gelu: F.gelu(image @ matrix + shift, approximate="tanh"),
    }
    assert_gives(g, expected)


def test_position_biases():
    g, expected = Graph(), {}
    table, queries, shift, weight, bias, gain = tensors((16, 2), (1, 30, 6), (6,), (3, 4), (4,), (1, 2, 1, 1))
    x = g.input(queries, None, "length")
    length = g.Gather(g.Shape(x), 1)
    offsets = torch.arange(30) - torch.arange(30)[:, None]
    for both in (0, 1):
        stored = table.t().reshape(16, 2)
        name = g.microsoft(
            "RelativePositionBias", stored, length, length, max_distance=20, is_bidirectional=both
        )
        expected[name] = table[T5Attention._relative_position_bucket(offsets, both, 16, 20)].movedim(2, 0)[
            None
        ]
    gated = g.microsoft("GatedRelativePositionBias", x, shift, name, weight, bias, gain, num_heads=2)
    heads = (queries + shift).view(1, 30, 2, 3).transpose(1, 2)
    update, reset = (heads @ weight + bias).view(1, 2, 30, 2, 2).sum(-1).sigmoid().chunk(2, -1)
    assert_gives(g, expected | {gated: (update * (reset * gain - 1) + 2) * expected[name]})


@pytest.mark.slow
def test_packed_tokens_and_packed_heads():
    lengths, x, weight, bias = np.int32([2, 4, 1]), normal(3, 4, 8), normal(8, 24) / 2, normal(24)
    q, k, v = (normal(3, 4, 8, seed=seed) for seed in (1, 2, 3))
    plain = Graph()
    plain.microsoft("Attention", plain.input(x), weight, bias, lengths, num_heads=2)
    plain.microsoft("MultiHeadAttention", plain.input(q), k, v, bias, lengths, num_heads=2)
    projected, attended = run_reference(plain.model(), plain.feeds).values()

    g, is_real = Graph(), np.arange(4) < lengths[:, None]
    tokens, offsets, starts, longest = g.microsoft(
        "RemovePadding", g.input(x, "batch", "length"), g.input(lengths, "batch"), outputs=4
    )
    packed = g.microsoft("PackedAttention", tokens, weight, bias, offsets, starts, num_heads=2)
    together = np.stack([each.reshape(3, 4, 2, 4) for each in (q, k, v)], 3)
    rest = bias, offsets, starts
    expected = {
        g.microsoft("RestorePadding", packed, offsets): projected * is_real[..., None],
        g.microsoft("PackedMultiHeadAttention", g.input(together[is_real]), None, None, *rest, num_heads=2): (
            attended[is_real]
        ),
        g.microsoft(
            "MultiHeadAttention", q, g.input(together[..., 1:, :]), None, bias, lengths, num_heads=2
        ): (attended),
        offsets: np.int32([[0, 1, 4, 5], [6, 7, 8, 2], [3, 9, 10, 11]]),
        starts: np.int32([0, 2, 6, 7]),
        longest: np.int32([4]),
    }
    assert_gives(g, expected)


def _grouped_attention(g, *extras, **attributes):
    """Gives the feeds of a second step, which adds a token to the prompt's three."""
    packed = g.input(normal(1, 3, 64), None, "tokens")
    keys, values = (g.input(normal(1, 1, 0, 16), None, None, "past") for _ in range(2))
    last, total = g.input(np.int32([2])), g.input(np.int32(3))
    operands = packed, None, None, keys, values, last, total, normal(9, 8), normal(9, 8, seed=1), *extras
    g.microsoft(
        "GroupQueryAttention", *operands, num_heads=2, kv_num_heads=1, do_rotary=1, outputs=3, **attributes
    )
    caches = {keys: normal(1, 1, 3, 16), values: normal(1, 1, 3, 16, seed=1)}
    return {packed: normal(1, 1, 64), last: np.int32([3]), total: np.array(4, "int32"), **caches}


def test_grouped_attention_with_positions_a_bias_and_sinks():
    g = Graph()
    positions = g.input(np.int64([[2, 3, 4]]), None, "tokens")
    bias = g.input(normal(1, 2, 3, 3), None, None, "tokens", "total")
    step = _grouped_attention(g, positions, bias, normal(2), local_window_size=2, softcap=3.0)
    g.check(step | {positions: np.int64([[7]]), bias: normal(1, 2, 1, 4)})


@pytest.mark.slow
@pytest.mark.parametrize("attributes", [{"causal": 0}, {"smooth_softmax": 1}], ids=str)
def test_other_forms_of_grouped_attention(attributes):
    g = Graph()
    g.check(_grouped_attention(g, **attributes))


@pytest.mark.slow
def test_grouped_attention_normalizes_its_heads():
    q, k, scales = normal(1, 3, 2, 16), normal(1, 3, 1, 16), normal(2, 16)

    def graph(q, k, *norms):
        g = Graph()
        q, k, v = (g.input(x.reshape(1, 3, -1)) for x in (q, k, normal(1, 3, 16)))
        rest = np.int32([2]), np.int32(3), *[None] * 7 * bool(norms), *norms
        g.microsoft("GroupQueryAttention", q, k, v, None, None, *rest, num_heads=2, kv_num_heads=1, outputs=3)
        return g

    plain = graph(
        *(x / np.sqrt((x * x).mean(-1, keepdims=True)) * w for x, w in zip((q, k), scales, strict=True))
    )
    assert_gives(graph(q, k, *scales), run_reference(plain.model(), plain.feeds))

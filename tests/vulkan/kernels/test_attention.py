import pytest
import torch
import torch.nn.functional as F
from tvm.relax import op

from tests.vulkan.graphs import assert_matches, check, compile_graph, device_as, each_device_class, random

pytestmark = pytest.mark.device


def attention(q, k, v, mask=None, **options):
    heads_first = (x.transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(*heads_first, mask, enable_gqa=True, **options).transpose(1, 2)


@each_device_class
def test_odd_sizes_with_a_broadcast_bias(device_class):
    inputs = [random(2, 19, 3, 10), random(2, 37, 3, 10), random(2, 37, 3, 6), random(2, 1, 1, 37)]
    inputs[3][0, ..., :20] = -float("inf")
    assert check(op.nn.attention, attention, inputs, device=device_as(device_class)) == [["attention_bias"]]


@each_device_class
@pytest.mark.parametrize(("corner", "diagonal"), [("TopLeft", 0), ("BottomRight", 15)])
def test_causal_with_shared_key_heads(corner, diagonal, device_class):
    check(
        lambda q, k, v: op.nn.attention(q, k, v, causal_mask=corner),
        lambda q, k, v: attention(q, k, v, torch.ones(20, 35).tril(diagonal).bool()),
        [random(1, 20, 4, 16), random(1, 35, 2, 16), random(1, 35, 2, 16, seed=1)],
        device=device_as(device_class),
    )


def test_symbolic_length():
    model = compile_graph(lambda x: op.nn.attention(x, x, x), [random(1, 2, 2, 8)], shapes=[(1, "n", 2, 8)])
    for length in (1, 41):
        x = random(1, length, 2, 8)
        assert_matches(model(x), attention(*[torch.from_numpy(x)] * 3))

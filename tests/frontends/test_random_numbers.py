"""Random operators: their bits against a NumPy Threefry, and their distributions against PyTorch's."""

import numpy as np
import onnx.parser
import pytest
import torch
import torch.nn.functional as F

import relax_passes as rp
from targets import vulkan
from tests.vulkan.graphs import statistics

pytestmark = pytest.mark.device
one_driver = pytest.mark.one_driver
COUNT = 20_000


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 22]> {text}')


def threefry(key, counter):
    keys = [*key, key[0] ^ key[1] ^ 0x1BD11BDA]
    x, y = (np.uint64(c) + np.uint64(k) & np.uint64(0xFFFFFFFF) for c, k in zip(counter, key, strict=True))
    x, y = np.atleast_1d(x).astype("u4"), np.atleast_1d(y).astype("u4")
    for step in range(20):
        bits = [13, 15, 26, 6, 17, 29, 16, 24][step % 8]
        x = x + y
        y = (y << np.uint32(bits) | y >> np.uint32(32 - bits)) ^ x
        if step % 4 == 3:
            n = step // 4 + 1
            x, y = x + np.uint32(keys[n % 3]), y + np.uint32(keys[(n + 1) % 3]) + np.uint32(n)
    return x.tolist(), y.tolist()


def assert_drawn_from(samples, distribution):
    """Kolmogorov and Smirnov's test, at a level of 1e-4."""
    ordered = torch.from_numpy(np.sort(samples.astype("f8"), axis=None))
    distance = (distribution.cdf(ordered) - torch.linspace(0, 1, len(ordered))).abs().max()
    assert distance < 2.23 / len(ordered) ** 0.5


def assert_shares(samples, chances):
    shares = np.bincount(samples.astype(int).ravel(), minlength=len(chances)) / samples.size
    bound = 4.5 * np.sqrt(np.multiply(chances, np.subtract(1, chances)) / samples.size)
    assert (np.abs(shares - chances) <= bound).all(), shares


def test_the_bits_are_threefrys_and_a_replay_draws_fresh_ones(tmp_path):
    # The test vector that the generator's authors give.
    assert threefry((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3)) == ([0xC4923A9C], [0x483DF7A0])
    text = "g (float[n, 3] x) => (float[n, 3] y) { y = RandomUniformLike (x) }"
    vulkan.compile(parsed(text), seed=5 << 32 | 9).save(tmp_path / "model.rvk")
    model = vulkan.load(tmp_path / "model.rvk")
    for _ in range(2):
        for call in range(3):
            (first,), (second,) = threefry((9, 5), (call, 1))
            bits = np.array(threefry((first, second), (np.arange(300), 0))[0])
            expected = np.float32((bits >> 8) / 2**24).reshape(100, 3)
            np.testing.assert_array_equal(model(np.zeros((100, 3))), expected, strict=True)
        model.reset()
    assert statistics(model).recordings == 1 and [port.name for port in model.inputs] == ["x"]


@one_driver
def test_onnx_distributions():
    model = vulkan.compile(
        parsed(f"""g (float[n] x, float[2, 4] logits) => (a, b, c, half, coins, classes, dropped, mask) {{
            a = RandomNormal <shape = [{COUNT}], mean = 3.0, scale = 2.0> ()
            b = RandomNormalLike (x)
            c = RandomUniform <shape = [{COUNT}], low = -1.0, high = 3.0, dtype = 11> ()
            half = RandomUniformLike <dtype = 10> (x)
            coins = Bernoulli <dtype = 9> (x)
            classes = Multinomial <sample_size = {COUNT}> (logits)
            ratio = Constant <value = float {{0.25}}> ()
            training = Constant <value = bool {{1}}> ()
            dropped, mask = Dropout (x, ratio, training) }}""")
    )
    chances = np.float32([[0.1, 0.2, 0.3, 0.4], [0.5, 0, 0.5, 0]])
    with np.errstate(divide="ignore"):
        a, b, c, half, coins, classes, dropped, mask = model(np.full(COUNT, 0.3), np.log(chances) + 5)
    assert [str(x.dtype) for x in (a, c, half, coins, classes)] == [
        "float32",
        "float64",
        "float16",
        "bool",
        "int32",
    ]
    assert_drawn_from(a, torch.distributions.Normal(3, 2))
    assert_drawn_from(b, torch.distributions.Normal(0, 1))
    assert_drawn_from(c, torch.distributions.Uniform(-1, 3))
    assert_drawn_from(half, torch.distributions.Uniform(0, 1))
    assert half.max() < 1 and (c != c.astype("f4")).any()
    assert np.abs(np.corrcoef([a[1:], a[:-1], b[1:], c[1:], half[1:]]) - np.eye(5)).max() < 4.5 / COUNT**0.5
    assert_shares(coins, [0.7, 0.3])
    assert_shares(mask, [0.25, 0.75])
    np.testing.assert_allclose(dropped, mask * 0.4, rtol=1e-6)
    for row, expected in zip(classes, chances, strict=True):
        assert_shares(row, expected)


@one_driver
def test_a_nodes_own_seed_stands_for_the_models():
    text = """g () => (a, b, c) { a = RandomUniform <shape = [9], seed = 1.5> ()
        b = RandomUniform <shape = [9], seed = 1.5> ()  c = RandomUniform <shape = [9]> () }"""
    (a, b, c), (other_a, _, other_c) = (vulkan.compile(parsed(text), seed=seed)() for seed in (0, 1))
    assert (a == b).all() and (a == other_a).all() and (c != other_c).all() and (a != c).all()


@one_driver
@pytest.mark.parametrize("shapes", [None, {"x": (3,)}], ids=["rolled", "unrolled"])
def test_each_iteration_of_a_loop_draws_its_own(shapes):
    text = """g (float[n] x) => (float[n, 50] y) { sizes = Shape (x)  count = Squeeze (sizes)
        y = Loop <body = b (int64 i, bool on) => (bool still, float[50] row) {
            still = Identity (on)  row = RandomUniform <shape = [50]> () }> (count, "") }"""
    assert len(np.unique(vulkan.compile(parsed(text), shapes)(np.zeros(3)))) == 150


@one_driver
def test_the_loose_plan_draws_the_same_numbers_after_a_loop():
    """Only the loose import sees the state change its size, and so converts the body twice."""
    text = """g (float[n] x, float[n] step, int64 count) => (float[?] y, float[2] last) {
        y = Loop(count, "", x) <body = each (int64 i, bool on, float[?] a) => (bool on, float[?] b) {
            noise = RandomUniform <shape = [1]> ()  b = Sum(a, step, noise)
        }>
        last = RandomUniform <shape = [2]> ()
    }"""
    model = vulkan.compile(parsed(text))
    usual = model(np.ones(3), np.ones(3), 2)
    model.reset()
    np.testing.assert_equal(model(np.ones(3), np.ones(1), 2), usual)


@one_driver
def test_a_node_with_its_own_seed_draws_afresh_in_an_unrolled_loop():
    text = """g (float[n, 50] x) => (y, z) { sizes = Shape <end = 1> (x)  count = Squeeze (sizes)
        y = Loop <body = b (int64 i, bool on) => (bool still, float[50] row) {
            still = Identity (on)  row = RandomUniform <shape = [50], seed = 1.0> () }> (count, "")
        z = Scan <num_scan_inputs = 1, body = c (float[50] item) => (float[50] like) {
            like = RandomUniformLike <seed = 2.0> (item) }> (x) }"""
    rolled, unrolled = (vulkan.compile(parsed(text), s)(np.zeros((3, 50))) for s in (None, {"x": (3, 50)}))
    assert len(np.unique(unrolled)) == 300
    np.testing.assert_array_equal(unrolled, rolled)


class Draws(torch.nn.Module):
    def forward(self, x, weights):
        return {
            "uniform": torch.rand_like(x),
            "ranged": torch.empty_like(x).uniform_(2, 5),
            "normal": torch.randn(x.shape[0]),
            "shifted": torch.normal(x, 2.0),
            "filled": torch.empty_like(x).normal_(1, 3),
            "exponential": torch.empty_like(x).exponential_(2),
            "dice": torch.randint(1, 4, x.shape),
            "bits": torch.randint_like(x, 2),
            "coins": torch.bernoulli(x),
            "dropped": F.dropout(x, 0.25),
            "order": torch.randperm(500),
            "classes": torch.multinomial(weights, COUNT, replacement=True),
            "pairs": torch.multinomial(weights.expand(x.shape[0], -1), 2),
        }


@one_driver
def test_pytorch_distributions():
    x, weights = torch.full([COUNT], 0.3), torch.tensor([1.0, 0, 3, 4])
    program = torch.export.export(Draws(), (x, weights), dynamic_shapes=({0: torch.export.Dim.AUTO}, None))
    drawn, known = vulkan.compile(program).run({"x": x, "weights": weights}), torch.distributions
    for name, expected in Draws()(x, weights).items():
        assert (drawn[name].shape, drawn[name].dtype) == (expected.shape, expected.numpy().dtype), name
    for name, distribution in {
        "uniform": known.Uniform(0, 1),
        "ranged": known.Uniform(2, 5),
        "normal": known.Normal(0, 1),
        "shifted": known.Normal(0.3, 2),
        "filled": known.Normal(1, 3),
        "exponential": known.Exponential(2),
    }.items():
        assert_drawn_from(drawn[name], distribution)
    assert_shares(drawn["dice"], [0, 1 / 3, 1 / 3, 1 / 3])
    assert_shares(drawn["bits"], [0.5, 0.5])
    assert_shares(drawn["coins"], [0.7, 0.3])
    assert_shares(np.round(drawn["dropped"] / 0.4), [0.25, 0.75])
    assert sorted(drawn["order"]) == list(range(500)) != drawn["order"].tolist()
    for samples in (drawn["classes"], drawn["pairs"][:, 0]):
        assert_shares(samples, [1 / 8, 0, 3 / 8, 4 / 8])
    assert (drawn["pairs"][:, 0] != drawn["pairs"][:, 1]).all()


@one_driver
def test_what_cannot_be_drawn_is_refused():
    model = parsed("g (int32[3] x) => (y) { y = RandomNormalLike (x) }")
    with pytest.raises(rp.Error, match="give it a float type"):
        vulkan.compile(model)
    for seed in (-1, 2**64, 1.5, None):
        with pytest.raises(vulkan.InputError, match="`seed` is"):
            vulkan.compile(model, seed=seed)

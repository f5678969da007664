"""Decoders whose past and present share one tensor on the device."""

from functools import cache

import numpy as np
import pytest

from targets import vulkan
from tests.frontends.onnx.graphs import NAN, Graph, differences, normal, run_reference

pytestmark = [pytest.mark.device, pytest.mark.one_driver]

BATCH, HEADS, KEY_HEADS, WIDTH, CAPACITY = 2, 4, 2, 16, 40
CACHE = (BATCH, KEY_HEADS, CAPACITY, WIDTH)


def grouped_decoder(**attributes):
    """Two layers, of which the second has sinks. It gives the model, and each past's present."""
    g = Graph()
    x = g.input(normal(BATCH, 3, HEADS * WIDTH), "batch", "tokens")
    last, total = g.input(np.int32([2, 1]), "batch"), g.input(np.int32(3))
    tables = normal(CAPACITY, WIDTH // 2), normal(CAPACITY, WIDTH // 2, seed=1)
    attributes |= {"num_heads": HEADS, "kv_num_heads": KEY_HEADS, "do_rotary": 1}
    presents = {}
    for layer, sinks in enumerate([(), (None, None, normal(HEADS))]):
        pasts = [g.input(normal(*CACHE), "batch", None, "capacity") for _ in range(2)]
        packed = g.MatMul(x, normal(HEADS * WIDTH, (HEADS + 2 * KEY_HEADS) * WIDTH, seed=layer) / 8)
        operands = packed, None, None, *pasts, last, total, *tables, *sinks
        x, *caches = g.microsoft("GroupQueryAttention", *operands, outputs=3, **attributes)
        presents.update(zip(pasts, caches, strict=True))
    return g.model(), presents


def grouped_steps():
    """A prompt whose second sequence is padded, and then single tokens."""
    for tokens, last in ((3, [2, 1]), (1, [3, 2]), (1, [4, 3])):
        x = normal(BATCH, tokens, HEADS * WIDTH, seed=last[0])
        yield {"x0": x, "x1": np.int32(last), "x2": np.array(last[0] + 1, "int32")}


def scattering_decoder(**attributes):
    """Opset 24's way to keep a cache."""
    g = Graph(opset=24)
    q = g.input(normal(BATCH, HEADS, 3, WIDTH), None, None, "tokens")
    starts, lengths = g.input(np.int64([0, 0])), g.input(np.int64([3, 3]))
    presents = {}
    for part in range(2):
        past, new = g.input(normal(*CACHE)), g.Slice(q, [2 * part], [2 * part + 2], [1])
        presents[past] = g.TensorScatter(past, new, starts)
    g.Attention(q, *presents.values(), None, None, None, lengths, **attributes)
    return g.model(also=presents.values()), presents


def scattering_steps():
    for tokens, starts in ((3, [0, 0]), (1, [3, 2]), (2, [4, 3])):
        q = normal(BATCH, HEADS, tokens, WIDTH, seed=starts[0])
        yield {"x0": q, "x1": np.int64(starts), "x2": np.int64(starts) + tokens}


@cache
def compiled(decoder, device):
    return vulkan.compile(decoder()[0], device=device)


def cache_writes(model, feeds, into):
    """The dispatches of the operator that updates a cache."""
    session = model._open()
    session.run([feeds[port.name] for port in model.inputs], into, timed=True)
    return sum(time.kernel.startswith(b"update_cache") for time in session.times())


@pytest.mark.parametrize(
    ("decoder", "steps", "device"),
    [
        (grouped_decoder, grouped_steps, 0),
        (lambda: scattering_decoder(is_causal=1), scattering_steps, 0),
        (scattering_decoder, scattering_steps, "mobile"),
    ],
)
def test_a_shared_cache_takes_only_the_new_tokens(decoder, steps, device):
    proto, presents = decoder()
    model = compiled(decoder, device)
    # What has not been written must neither change nor count.
    tensors = {past: vulkan.Tensor(np.full(CACHE, NAN, "float32")) for past in presents}
    into = {present: tensors[past] for past, present in presents.items()}
    pasts = {past: np.zeros(CACHE, "float32") for past in presents}
    for feeds in steps():
        expected = run_reference(proto, feeds | pasts)
        assert not list(differences(model.run(feeds | pasts), expected, 1e-5))
        found = model.run(feeds | tensors, into)
        for past, present in presents.items():
            pasts[past], held = expected[present], tensors[past].numpy()
            assert np.isnan(held[:, :, 6:]).all()
            found[present] = np.nan_to_num(held)
        assert not list(differences(found, expected, 1e-5))
    # No copy of a cache is made, by its own operator or by another.
    assert cache_writes(model, feeds | tensors, into) == len(presents)
    assert model._memory().live < 4 * np.prod(CACHE)
    assert cache_writes(model, feeds | tensors, {}) == 2 * len(presents)


def test_a_cache_is_changed_only_where_the_caller_offers_it_and_nothing_else_reads_it(tmp_path):
    g = Graph(opset=24)
    start, new = g.input(np.int64([38, 1])), g.input(normal(BATCH, KEY_HEADS, 3, WIDTH))
    ring, read_later, returned, other = (g.input(normal(*CACHE, seed=seed)) for seed in range(4))
    presents = [g.TensorScatter(x, new, start, mode="circular") for x in (ring, read_later, returned)]
    g.Sub(presents[1], read_later)
    g.Identity(returned)
    proto = g.model(also=presents)
    vulkan.compile(proto).save(tmp_path / "model.rvk")
    model = vulkan.load(tmp_path / "model.rvk")
    expected = run_reference(proto, g.feeds)
    tensors = {name: vulkan.Tensor(array) for name, array in g.feeds.items()}

    for into, inputs in [
        ({presents[1]: tensors[read_later]}, tensors),
        ({presents[2]: tensors[returned]}, tensors),
        ({presents[0]: tensors[other]}, tensors),
        ({presents[0]: tensors[ring]}, tensors | {read_later: tensors[ring]}),
    ]:
        with pytest.raises(vulkan.InputError, match="cannot update in place"):
            model.run(inputs, into)
    assert not list(differences(model.run(tensors), expected, 0))
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(tensor.numpy(), g.feeds[name])
    model.run(tensors, {presents[0]: tensors[ring]})
    np.testing.assert_array_equal(tensors[ring].numpy(), expected[presents[0]])


def test_heads_too_wide_for_the_attention_kernel_ignore_the_unfilled_part_too():
    g = Graph(opset=24)
    filled = normal(2, 1, 5, 264)
    q, cache, lengths = g.input(normal(2, 2, 2, 264)), g.input(filled), g.input(np.int64([2, 4]))
    g.Attention(q, cache, cache, None, None, None, lengths)
    expected = run_reference(g.model(), g.feeds)
    filled[0, :, 2:] = filled[1, :, 4:] = NAN
    assert not list(differences(vulkan.compile(g.model()).run(g.feeds), expected, 1e-5))


def test_padding_longer_than_the_window_does_not_reach_the_real_tokens():
    proto, presents = grouped_decoder(local_window_size=2)
    feeds = {"x0": normal(BATCH, 6, HEADS * WIDTH), "x1": np.int32([5, 1]), "x2": np.array(6, "int32")}
    feeds |= {past: np.zeros(CACHE, "float32") for past in presents}
    found, expected = vulkan.compile(proto).run(feeds), run_reference(proto, feeds)
    for array in (*found.values(), *expected.values()):
        assert np.isfinite(array).all()
        array[1, ..., 2:, :] = 0
    assert not list(differences(found, expected, 1e-5))


def test_a_full_cache_is_refused():
    presents, model = grouped_decoder()[1], compiled(grouped_decoder, 0)
    tensors = {past: vulkan.Tensor(np.zeros(CACHE, "float32")) for past in presents}
    into = {present: tensors[past] for past, present in presents.items()}
    feeds = list(grouped_steps())[-1] | tensors | {"x1": np.int32([CAPACITY, 3])}
    with pytest.raises(vulkan.InputError, match="out of range"):
        model.run(feeds, into)
    with pytest.raises(vulkan.InputError, match=r"needs a device tensor of float32\[2, 2, 41, 16\]"):
        model.run(feeds | {"x2": np.array(CAPACITY + 1, "int32")}, into)

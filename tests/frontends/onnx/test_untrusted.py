"""Files that are damaged, or that ask for too much."""

import contextlib
import os

import numpy as np
import onnx
import pytest
from onnx import helper

import relax_passes as rp
from relax_passes.frontends.onnx import import_onnx
from targets import vulkan
from tests.frontends.onnx.graphs import Graph, integers, normal

WEIGHT = normal(20)


def with_external_data(folder, **entries):
    g = Graph()
    g.Add(g.input(WEIGHT), WEIGHT)
    model = g.model()
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_stays_in_the_models_folder(tmp_path):
    folder, outside = tmp_path / "model", tmp_path / "outside.bin"
    folder.mkdir()
    outside.write_bytes(WEIGHT.tobytes())
    (folder / "link.bin").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    for location in ("../outside.bin", outside, "link.bin", "up/outside.bin"):
        with pytest.raises(rp.Error, match="outside the model's folder"):
            import_onnx(with_external_data(folder, location=location))


def test_external_data_must_be_a_file_that_is_long_enough(tmp_path):
    (tmp_path / "data").write_bytes(b"1234" + WEIGHT.tobytes())
    os.mkfifo(tmp_path / "pipe")
    np.testing.assert_array_equal(
        import_onnx(with_external_data(tmp_path, location="data", offset=4)).weights, [WEIGHT]
    )
    for entries in (
        {"location": "pipe"},
        {"length": 2**60},
        {"offset": -4},
        {"offset": "x"},
        {"location": "a\0"},
    ):
        with pytest.raises(rp.Error, match="external data"):
            import_onnx(with_external_data(tmp_path, **{"location": "data", **entries}))


def test_a_download_cache_may_link_the_model_and_its_data(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    snapshot.mkdir()
    (snapshot / "model.onnx").symlink_to(with_external_data(blobs, location="weights"))
    (blobs / "1f2e").write_bytes(WEIGHT.tobytes())
    (snapshot / "weights").symlink_to(blobs / "1f2e")
    np.testing.assert_array_equal(import_onnx(snapshot / "model.onnx").weights, [WEIGHT])


def nested_branches(depth):
    g = Graph()
    node = helper.make_node("Neg", [g.input(WEIGHT)], ["y0"])
    for level in range(depth):
        taken = helper.make_graph([node], "taken", [], [helper.make_empty_tensor_value_info(f"y{level}")])
        other = helper.make_graph([], "other", [], [helper.make_empty_tensor_value_info("x0")])
        node = helper.make_node("If", [g.name(True)], [f"y{level + 1}"], then_branch=taken, else_branch=other)
    g.nodes.append(node)
    return g.model()


def test_subgraphs_nest_sixteen_deep():
    assert import_onnx(nested_branches(16)).output_names == ["y16"]
    with pytest.raises(rp.Error, match="more than 16 deep"):
        import_onnx(nested_branches(17))


@pytest.mark.parametrize(("callee", "message"), [(lambda i: 0, "16 deep"), (lambda i: i + 1, "250000 nodes")])
def test_functions_that_never_end(callee, message):
    g = Graph()
    g.add("F0", g.input(WEIGHT), domain="local")
    model = g.model()
    for index in range(12):
        calls = [helper.make_node(f"F{callee(index)}", ["x"], [f"y{i}"], domain="local") for i in range(10)]
        model.functions.append(helper.make_function("local", f"F{index}", ["x"], ["y0"], calls, []))
    with pytest.raises(rp.Error, match=message):
        import_onnx(model)


HUGE = 2**45


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: g.ConstantOfShape([HUGE]),
        lambda g, x: g.Range(0, HUGE, 1),
        lambda g, x: g.Tile([1, 2], [HUGE]),
        lambda g, x: g.Expand(x, [HUGE, 1]),
        lambda g, x: g.Pad([1, 2], [0, HUGE]),
        lambda g, x: g.OneHot([1], HUGE, [0, 1]),
        lambda g, x: g.Resize(x, None, [1e13]),
        lambda g, x: g.Neg(g.input(np.broadcast_to(np.float32(0), [HUGE]))),
        lambda g, x: (g.Add(x, WEIGHT), g.weights[0].dims.append(HUGE)),
    ],
)
def test_absurd_sizes_are_refused_before_they_are_allocated(build):
    g = Graph()
    build(g, g.input(WEIGHT))
    with pytest.raises(rp.Error, match="over 256 GiB"):
        import_onnx(g.model())


def grouped_attention(g, x):
    past, lengths = x(1, 1, 4, 8), g.input(np.int32([3, 3]))
    operands = x(2, 1, 128), None, None, past, past, lengths, g.input(np.int32(4))
    g.microsoft("GroupQueryAttention", *operands, num_heads=4, kv_num_heads=2, outputs=3)


def rotary(*table_shapes):
    return lambda g, x: g.microsoft(
        "RotaryEmbedding",
        x(2, 3, 8),
        integers(0, 6, 2, 3),
        *(x(*shape) for shape in table_shapes),
        num_heads=1,
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x: g.GatherND(x(2, 3), integers(0, 3, 50, 1), batch_dims=1), r"\[50, 3\] is needed"),
        (lambda g, x: g.QuantizeLinear(x(4, 6), x(2, 3)), r"\[4, 6\] is needed"),
        (lambda g, x: g.BatchNormalization(x(2, 5), *[x(3)] * 4, training_mode=1), r"\[5\] is needed"),
        (lambda g, x: g.DFT(x(2, 4, 3)), "1 .real. or 2 .complex."),
        (lambda g, x: g.STFT(x(1, 4, 1), -2, None, 8), "at least 1, not -2"),
        (lambda g, x: g.RoiAlign(x(2, 4, 3), x(1, 4), [0]), "images of rank 4"),
        (grouped_attention, r"\[2, 2, 4, 16\] is needed"),
        (rotary((6, 2), (6, 2)), "cannot rotate 4 pairs"),
        (rotary((6, 4), (1, 4)), r"\[6, 4\] is needed"),
    ],
)
def test_an_operand_that_would_be_read_past_its_end_is_refused(build, message):
    g = Graph()
    build(g, lambda *shape: g.input(normal(*shape)))
    with pytest.raises(rp.Error, match=message):
        import_onnx(g.model())


def small_file():
    g = Graph()
    x = g.Conv(g.input(normal(1, 2, 6, 6)), normal(2, 2, 2, 2), normal(2), pads=[1, 0, 0, 1], strides=[1, 1])
    x = g.MaxPool(g.Pad(g.Relu(x), [0, 0, 1, 1] * 2), kernel_shape=[2, 2], strides=[2, 2])
    x = g.Reshape(g.Resize(x, None, [1, 1, 0.5, 1]), g.Concat(g.Shape(x, end=1), [-1], axis=0))
    g.TopK(g.Softmax(g.Gather(g.Cast(x, to=1), [3, 0, -1], axis=1)), [2], outputs=2)
    return g.model().SerializeToString(), g.feeds


def corrupted(content, seed):
    """Most keep the length, since protobuf rejects nearly all others before we see them."""
    rng, changed = np.random.default_rng(seed), bytearray(content)
    at = int(rng.integers(len(changed)))
    if seed % 10 == 0:
        changed[at : at + int(rng.choice([0, 3, len(changed)]))] = rng.bytes(int(rng.integers(3)))
    else:
        changed[at] = int(
            rng.choice([0, 1, 127, 255, rng.integers(256), *(changed[at] ^ 1 << bit for bit in range(7))])
        )
    return bytes(changed)


def use(path, feeds):
    """It may work or be refused. Any other exception is a crash."""
    with contextlib.suppress(rp.Error, vulkan.Error):
        vulkan.compile(path).run(feeds)


@pytest.mark.device
@pytest.mark.one_driver
@pytest.mark.parametrize(
    "first", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in range(25, 1000, 25))]
)
def test_corrupted_files(first, tmp_path):
    content, feeds = small_file()
    for seed in range(first, first + 25):
        (tmp_path / "model.onnx").write_bytes(corrupted(content, seed))
        use(tmp_path / "model.onnx", feeds)

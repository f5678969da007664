"""What the node tests leave out: long axes, ties, symbolic and data-dependent sizes, and old opsets."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from targets import vulkan
from tests.frontends.onnx.graphs import (
    INF,
    NAN,
    Graph,
    assert_matches,
    differences,
    integers,
    normal,
    run_reference,
    type_code,
)

pytestmark = pytest.mark.device
one_driver = pytest.mark.one_driver


def test_sorting_scanning_and_selecting_at_any_length():
    g = Graph()
    x = g.input(integers(-9, 9, 2, 1300, dtype="float32"), None, "n")
    g.TopK(x, g.Shape(x, start=1), outputs=2)
    g.ArgMax(x, axis=1, select_last_index=1)
    g.CumSum(x, 1, exclusive=1, reverse=1)
    g.NonZero(x)
    g.check({x: integers(-1, 2, 2, 5, dtype="float32")}, {x: np.zeros((2, 1), "float32")}, tolerance=0)


@one_driver
def test_nan_is_the_largest_value():
    x = np.float32([[1, NAN, -INF, 3, NAN, INF], [-INF] * 6])
    g = Graph()
    data = g.input(x)
    g.TopK(data, [6], largest=0, outputs=2)
    g.ArgMax(data, axis=1, keepdims=0)
    g.ArgMin(data, axis=1, keepdims=0)
    expected = np.sort(x), np.argsort(x, kind="stable"), x.argmax(1), x.argmin(1)
    for actual, wanted in zip(vulkan.compile(g.model())(x), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)


@one_driver
def test_many_updates_and_many_boxes():
    g = Graph()
    rows = g.input(integers(0, 7, 20000, 1))
    updates = g.input(integers(-3, 4, 20000, 2, dtype="float32"))
    g.ScatterND(np.zeros((7, 2), "float32"), rows, updates, reduction="add")
    places = g.input(np.random.default_rng(0).permutation(3000)[:2000])
    g.ScatterElements(g.input(normal(3000)), places, g.input(normal(2000)))
    boxes = g.input(normal(2, 150, 4), None, "n")
    scores = g.input(normal(2, 3, 150), None, None, "n")
    g.NonMaxSuppression(boxes, scores, [40], [0.3], [-1.0])
    g.Unique(g.input(integers(0, 50, 700, dtype="float32")), sorted=0, outputs=4)
    g.check({boxes: normal(2, 3, 4), scores: normal(2, 3, 3) - 9}, tolerance=0)


@one_driver
def test_recurrent_layers_of_any_length():
    def weights(gates, sides):
        return [normal(sides, gates * 5, size) / 2 for size in (3, 5)] + [normal(sides, gates * 10)]

    g = Graph()
    x = g.input(normal(6, 2, 3), "steps", "batch")
    lengths = g.input(np.int32([6, 2]), "batch")
    both = dict(hidden_size=5, direction="bidirectional")
    g.LSTM(x, *weights(4, 2), lengths, None, None, normal(2, 15), clip=1.5, outputs=3, **both)
    g.GRU(x, *weights(3, 1), lengths, hidden_size=5, direction="reverse", outputs=2)
    g.GRU(x, *weights(3, 1), hidden_size=5, linear_before_reset=1, outputs=2)
    g.RNN(x, *weights(1, 1), hidden_size=5, activations=["Relu"], outputs=2)
    g.check({x: normal(3, 1, 3), lengths: np.int32([3])})


@one_driver
def test_images_of_any_size():
    g = Graph()
    x = g.input(normal(1, 2, 7, 10), "n", None, "h", "w")
    halved = g.Cast(
        g.Floor(g.Mul(g.Cast(g.Shape(x, start=2), to=type_code("float32")), 0.5)), to=type_code("int64")
    )
    g.Resize(x, None, None, g.Concat(g.Shape(x, end=2), halved, axis=0), mode="linear", antialias=1)
    g.Resize(x, None, [1, 1, 1.5, 2.0], mode="cubic")
    g.MaxPool(x, kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1, outputs=2)
    g.Conv(
        g.input(normal(1, 2, 8), None, None, "length"), normal(3, 2, 3), strides=[2], auto_pad="SAME_LOWER"
    )
    g.ConvTranspose(x, normal(2, 3, 2, 3), strides=[2, 1], dilations=[1, 2], group=2)
    missing = g.Mod(g.Neg(g.Shape(x)), [1, 1, 4, 4])
    g.Pad(x, g.Concat([0] * 4, missing, axis=0), mode="reflect")
    g.check({x: normal(2, 2, 8, 5)})


@one_driver
def test_shapes_that_come_from_data():
    g = Graph()
    x = g.input(normal(4, 6))
    count = g.ReduceSum(g.Cast(g.Greater(x, 1.0), to=type_code("int64")), keepdims=0)
    vector = g.Unsqueeze(count, [0])
    g.Range(g.Neg(count), count, 2)
    g.Slice(x, g.Neg(vector), [99], [1])
    g.Reshape(g.Tile(x, g.Concat(vector, [1], axis=0)), g.Concat(vector, [-1, 2], axis=0))
    g.Compress(x, g.Greater(g.ReduceMax(x, [0], keepdims=0), 1.0), axis=1)
    g.Compress(x, g.Greater(g.ReduceMax(x, [0], keepdims=0), 1.0), axis=0)  # more flags than rows
    g.check({x: normal(4, 6) + 1})


@one_driver
def test_axes_that_are_inputs(tmp_path):
    g = Graph()
    x, axes = g.input(normal(2, 3, 4)), g.input([0])
    g.ReduceSum(x, g.Add(axes, 1))
    g.check({axes: np.int64([1])})
    with pytest.raises(vulkan.ModelError, match=axes):
        vulkan.compile(g.model()).save(tmp_path / "model.rvk")
    assert [port.name for port in vulkan.compile(g.model(), values={axes: [1]}).inputs] == [x]


@one_driver
def test_sizes_that_must_agree_are_checked_when_it_runs():
    g = Graph()
    g.MatMul(g.input(normal(2, 3), None, "a"), g.input(normal(3, 2), "b"))
    g.Einsum(g.input(normal(2, 3), None, "c"), g.input(normal(3, 2), "d"), equation="ij,jk->ik")
    g.GatherElements(g.input(normal(3, 2), "e"), g.input(integers(0, 2, 3, 1), "f"), axis=1)
    g.GatherND(g.input(normal(3, 2), "g"), g.input(integers(0, 2, 3, 1), "h"), batch_dims=1)
    g.Det(g.input(normal(3, 3), "i", "j"))
    model = vulkan.compile(g.model())
    assert not list(differences(model.run(g.feeds), run_reference(g.model(), g.feeds), 1e-5))
    for name in ("x1", "x3", "x4", "x6", "x8"):
        with pytest.raises(vulkan.InputError):
            model.run(g.feeds | {name: g.feeds[name][:2]})


@one_driver
def test_opset_7():
    g = Graph(opset=7)
    x = g.input(normal(1, 2, 3, 4))
    g.Upsample(x, scales=[1.0, 1.0, 2.0, 1.5], mode="linear"), g.Upsample(x, scales=[1.0, 1.0, 2.0, 3.0])
    g.Clip(g.Elu(g.Slice(x, starts=[1], ends=[-1], axes=[3])), max=0.5)
    g.Split(g.Squeeze(g.Dropout(x), axes=[0]), split=[1, 2], axis=1, outputs=2)
    g.TopK(g.ReduceL2(g.Pad(x, pads=[0, 0, 1, 0] * 2, value=2.0), axes=[1]), k=2, outputs=2)
    g.Unsqueeze(normal(2, 3), axes=[2, 0]), g.Squeeze(normal(1, 2, 1, 1), axes=[2, 0])
    g.Hardmax(x), g.BatchNormalization(x, *(abs(normal(2, 3, 4, seed=i)) for i in range(4)), spatial=0)
    g.check()


CONTROL_FLOW = """<ir_version: 10, opset_import: ["": 19, "local": 1]>
test (float[n, 4] x, float[5, 4] rows) => (a, b, c, d, e, f)
    <int64 ten = {10}, bool yes = {1}, float zero = {0}> {
    total = ReduceSum<keepdims = 0>(x)
    is_positive = Greater(total, zero)
    a = If(is_positive) <
        then_branch = one () => (twice) { twice = Concat<axis = 0>(x, x) },
        else_branch = other () => (scaled) { scaled = local.Scale<by = 3.0>(x) }>
    b, c = Loop(ten, yes, total) <
        body = round (int64 i, bool on, float old) => (bool more, float new, float row) {
        new = Add(old, old)
        size = Abs(new)
        limit = Constant<value_float = 50.0>()
        more = Less(size, limit)
        row = Identity(old)
    }>
    d, e = Scan(total, rows) <num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
        body = each (float sum, float[4] row) => (float next, float[4] shifted) {
            shifted = Add(row, sum)
            next = ReduceMean<keepdims = 0>(shifted)
        }>
    parts = SplitToSequence<axis = 1, keepdims = 0>(x)
    fewer = SequenceErase(parts)
    f = ConcatFromSequence<axis = 0, new_axis = 1>(fewer)
}
<domain: "local", opset_import: ["": 19]> Scale<by>(x) => (y) {
    factor = Constant<value_float: float = @by>()
    y = Mul(x, factor)
}"""


@one_driver
def test_branches_loops_sequences_and_functions():
    feeds = [{"x": x, "rows": normal(5, 4)} for x in (abs(normal(3, 4)), -abs(normal(1, 4)) / 100)]
    assert_matches(onnx.parser.parse_model(CONTROL_FLOW), *feeds)


@one_driver
@pytest.mark.parametrize("symbols", [(), (None, "n")], ids=["fixed", "symbolic"])
def test_an_empty_axis(symbols):
    g = Graph()
    empty = g.input(normal(2, 0, 3), *symbols)
    g.ReduceSum(empty, [1]), g.ReduceMax(empty, [1]), g.MatMul(g.Transpose(empty, perm=[0, 2, 1]), empty)
    g.Concat(empty, g.input(normal(2, 2, 3)), axis=1), g.Pad(empty, [0, 1, 0] * 2, 2.0)
    g.CumSum(empty, 1), g.NonZero(empty), g.Slice(empty, [-2], [-99], [1], [-1])
    g.check()


@one_driver
def test_scalars_and_slices_that_start_before_the_axis():
    g = Graph()
    x = g.input(normal())
    g.Celu(x), g.ReduceMax(x), g.Expand(x, [2])
    for data in (g.input(normal(4)), normal(4)):  # a constant is sliced at import
        g.Slice(data, [-7], [-5], [0], [-2])
    g.check()


@one_driver
def test_several_outputs_that_depend_on_weights_alone():
    g = Graph()
    g.LayerNormalization(normal(3, 40, 50), normal(50), outputs=3)
    g.check()


@one_driver
def test_a_layer_norms_parameters_broadcast():
    """Adaptive layer norms have a scale and a bias for each sample."""
    g = Graph()
    x = g.input(normal(2, 3, 8), "n")
    g.LayerNormalization(x, g.input(normal(2, 1, 8), "n"), g.input(normal(2, 1, 8, seed=1), "n"))
    g.LayerNormalization(x, normal(8), axis=-2)
    g.check()


@one_driver
def test_functions_of_float16_weights():
    g, weights = Graph(opset=22), np.linspace(-0.9, 0.9, 200, dtype="float16")
    for name in ("Erf", "Asin", "Atan", "Sinh", "Tanh"):
        g.add(name, weights)
    g.check()


@one_driver
def test_a_remainder_of_weights_by_zero_is_zero():
    g, weights = Graph(), np.arange(2000) - 1000
    g.Add(g.input(weights), g.Mod(weights, weights % 7))
    (result,) = vulkan.compile(g.model()).run(g.feeds).values()
    with np.errstate(divide="ignore"):
        np.testing.assert_array_equal(result, weights + weights % (weights % 7))


@one_driver
def test_sorting_weights_in_bfloat16():
    g, weights = Graph(opset=24), normal(300).astype(ml_dtypes.bfloat16)
    g.TopK(weights, [300], outputs=2)
    values, _ = vulkan.compile(g.model()).run({}).values()
    np.testing.assert_array_equal(values.astype("float32"), np.sort(weights.astype("float32"))[::-1])

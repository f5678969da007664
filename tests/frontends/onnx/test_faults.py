"""Faults that users of other engines have met. Each graph runs twice, since some show only then."""

import numpy as np
import pytest

from tests.frontends.onnx.graphs import (
    INF,
    NAN,
    Graph,
    assert_matches,
    integers,
    normal,
    type_code,
    with_weights,
)

pytestmark = pytest.mark.device


def floats(graph, *values, dtype="float32"):
    return graph.input(np.array(values, dtype))


def test_special_values():
    g = Graph()
    # The cubic inside a GELU's tanh passes exp's range near 10.
    x = floats(g, -300, -14, -10.5, -1, 0, 1, 10.5, 21, 300)
    inner = g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)), 0.7978845608)
    g.Div(g.Mul(g.Mul(x, 0.5), g.Add(g.Tanh(inner), 1.0)), g.Max(g.Abs(x), 1.0))
    # Shaders leave these powers undefined, and promise sine and cosine only within ±π.
    g.Pow(floats(g, -3, -3, -3, -0.5, -1, 0, 0, -4), floats(g, 2, 3, 0, -3, 101, 0, 2, 0.5))
    far = floats(g, 1e-7, 4, -77.7, 1234.5, 32767, -131071, 1e6)
    g.Sin(far), g.Cos(far)
    # NaN must come through, from either side.
    g.Relu(floats(g, -3, NAN, 3, -INF, INF))
    a, b = floats(g, NAN, 1, 2), floats(g, 1, NAN, 3)
    g.Max(a, b), g.Min(a, b)
    masked = normal(4, 7)
    masked[0, :5], masked[1], masked[2] = -INF, np.finfo("float32").min, masked[2] - 500
    g.Softmax(g.input(masked))
    g.ReduceMax(g.input(np.float32([[-INF, -INF], [-INF, 2]])), [1])
    g.check({})
    assert_matches(with_weights(g.model(), g.feeds), {})


def test_float16_overflows_and_rounding():
    g = Graph(opset=13)
    g.Softplus(floats(g, -30, -1, 0, 9, 11.5, 14, 19, 25, dtype="float16"))
    g.Softplus(floats(g, 900, dtype="float16"))
    # A plane's sum of squares, and one outlier's square, pass 65504.
    plane = g.input((normal(1, 3, 24, 24) * 40).astype("float16"))
    g.InstanceNormalization(plane, np.float16([1, 2, 0.5]), np.float16([0, 1, -1]))
    rows = normal(2, 32, dtype="float16")
    rows[1, 5] = 600
    x = g.input(rows)
    centered = g.Sub(x, g.ReduceMean(x, axes=[-1]))
    variance = g.ReduceMean(g.Pow(centered, np.float16(2)), axes=[-1])
    g.Div(centered, g.Sqrt(g.Add(variance, np.float16(1e-4))))
    # Some drivers narrow toward zero. Integers make the comparison exact.
    narrowed = g.Cast(floats(g, 2049, 2051, 2049.5, -2051, 4099, 8199, 65503), to=type_code("float16"))
    g.Cast(narrowed, to=type_code("int32"))
    model = g.model(also=[narrowed])
    assert_matches(model, g.feeds, g.feeds)


def test_limits_of_a_dispatch():
    g = Graph()
    g.Add(g.input(normal(2101, 1)), g.input(normal(1, 2099)))  # more than 65535 groups of 64
    g.Concat(
        *(g.input(normal(2, 1 + i % 3, 3, seed=i)) for i in range(40)), axis=1
    )  # more than a kernel binds
    g.check({}, tolerance=0)


def test_layouts_and_weights():
    g = Graph()
    g.Add(g.input(normal(1, 4, 5, 5)), normal(4, 5, 5))
    weight = g.name(normal(5, 8, seed=1))  # a product in place would overwrite it
    g.Add(g.Mul(weight, g.input(normal(5, 8))), weight)
    g.Conv(g.input(normal(1, 9, 6, 7)), normal(5, 9, 3, 3), normal(5), pads=[1] * 4)
    layer = dict(strides=[2, 2], pads=[1] * 4, output_padding=[1, 1])
    g.ConvTranspose(g.input(normal(1, 7, 3, 4)), normal(7, 3, 3, 3), **layer)
    g.check({})


def test_integers_and_bools():
    g = Graph()
    # Seven bools do not fill whole words.
    flags = g.Xor(
        g.Less(g.input(normal(7)), g.input(normal(7, seed=1))), g.input(integers(0, 2, 7, dtype=bool))
    )
    g.CumSum(g.Cast(flags, to=type_code("int32")), 0)
    a, b = g.input([2**32 + 5, -(2**40), 2**53 + 1, 7]), g.input([5, 1, 2**53, 7])
    same = g.Equal(a, b)
    g.Where(same, a, g.Sub(a, b))
    a = g.input(np.int32([-9, 9, -9, 9, -1, 16777219]))
    b = g.input(np.int32([4, -4, -4, 4, 5, 2]))
    g.Div(a, b), g.Mod(a, b), g.Mod(a, b, fmod=1)
    assert_matches(g.model(also=[flags, same]), g.feeds, g.feeds)


def test_indices_and_windows():
    g = Graph(opset=22)
    repeated = g.input([[1, 0, 3], [1, 0, -1], [1, 2, 3]])
    g.ScatterElements(g.input(normal(4, 3)), repeated, g.input(normal(3, 3)), reduction="add")
    g.ScatterElements(g.input(normal(3, 4, 5)), g.input([[[2], [0]]]), g.input(np.float32([[[50], [60]]])))
    # A last window that would start in the padding is dropped.
    x = g.input(normal(1, 3, 5, 7))
    window = dict(kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=1)
    g.MaxPool(x, **window), g.AveragePool(x, **window)
    # Coordinates follow the scale, not the ratio of the rounded sizes.
    x = g.input(normal(1, 1, 5, 3))
    for mode in ("nearest", "linear"):
        g.Resize(x, None, [1, 1, 1.75, 2.25], mode=mode)
    g.check({})


def test_a_model_whose_only_output_is_empty():
    g = Graph()
    g.Slice(g.input(integers(0, 9, 2, 6)), [1], [4], [1], [-1])  # backward, from a low start to a high end
    g.check({})


def test_what_only_looks_fusable():
    g = Graph()
    padded = g.Pad(g.input(-1 - abs(normal(1, 3, 4, 4))), [0, 0, 1, 1] * 2)  # its zeros are the maxima
    g.MaxPool(padded, kernel_shape=[2, 2], strides=[2, 2])
    g.Conv(g.Pad(g.input(normal(1, 2, 7, 7)), [0, 0, -1, 2, 0, 0, 1, -2]), normal(3, 2, 3, 3))
    x = g.input(normal(1, 2, 3, 4, 5))
    for mode in ("reflect", "edge"):
        g.Pad(x, [0, 0, 1, 0, 3, 0, 0, 2, 3, 1], mode=mode)
    x = g.input(normal(2, 5))
    g.Max(g.Mul(x, 1.5), x)  # no leaky ReLU, with a slope above 1
    g.PRelu(g.input(normal(1, 3, 3, 3)), [0.1, -0.5, 2])  # along the last axis, not the channels
    g.check({})


def test_softmax_before_opset_13_spans_the_later_axes():
    g = Graph(opset=11)
    g.Softmax(g.input(normal(2, 3, 5)))
    g.check({})


@pytest.mark.one_driver
def test_a_transposed_convolution_of_a_symbolic_width_can_be_reshaped():
    g = Graph()
    x = g.input(normal(1, 6, 14, 20), None, None, None, "w")
    options = {"group": 3, "strides": [2, 3], "pads": [2, 1, 2, 1], "output_padding": [1, 0]}
    g.Reshape(g.ConvTranspose(x, normal(6, 1, 2, 1), **options), [3, 25, -1])
    g.check({x: normal(1, 6, 14, 3)})


def test_floats_do_not_cancel_as_real_numbers_would():
    g = Graph()
    x, large = floats(g, NAN, INF, 1.5, 0, 2.25), floats(g, *[2.0**23] * 5)
    twins = [g.Slice(x, [0], [4]) for _ in range(2)]
    g.Sub(*twins), g.Equal(*twins), g.LessOrEqual(*twins), g.Div(*twins)
    g.Sub(g.Add(x, large), large), g.Sub(g.Add(x, 2.0**23), 2.0**23)
    g.check(tolerance=0)

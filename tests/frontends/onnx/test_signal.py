"""Fourier transforms, against NumPy's."""

import numpy as np
import onnx.parser
import pytest

import relax_passes as rp
from targets import vulkan
from tests.frontends.onnx.graphs import Graph, differences, normal

pytestmark = [pytest.mark.device, pytest.mark.one_driver]


def transformed(x, length, inverse, onesided):
    z = x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]
    function = [[np.fft.fft, np.fft.rfft], [np.fft.ifft, np.fft.irfft]][inverse][onesided]
    y = function(z.astype(np.result_type(z, np.float64)), length, axis=1)
    return np.stack([y] if inverse and onesided else [y.real, y.imag], -1).astype(x.dtype)


def assert_like_numpy(cases, *symbols, lengths=(), dtype="float32", tolerance=1e-6):
    """A case is the input's length and parts, the transform's length, and its `inverse` and `onesided`."""
    g, settings = Graph(opset=17), {}
    for size, parts, length, inverse, onesided in cases:
        x = g.input(normal(2, size, 3, parts, dtype=dtype), *symbols)
        y = g.DFT(x, length, axis=1, inverse=inverse, onesided=onesided)
        settings[y] = (x, length, inverse, onesided)
    model = vulkan.compile(g.model())
    others = ({name: normal(1, n, *x.shape[2:], dtype=dtype) for name, x in g.feeds.items()} for n in lengths)
    for feeds in (g.feeds, *others):
        expected = {y: transformed(feeds[x], *rest) for y, (x, *rest) in settings.items()}
        assert not list(differences(model.run(feeds), expected, tolerance))


def test_fixed_lengths():
    assert_like_numpy([(400, 1, None, 0, 1), (10, 2, None, 1, 0), (17, 2, None, 0, 0), (4, 2, 21, 1, 1)])


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 1e-3), ("float32", 1e-6), ("float64", 1e-13)])
def test_every_radix_and_direction(dtype, tolerance):
    lengths = (1, 2, 9 * 6 * 7, 11 * 13, 4 * 8**4, 2 * 19)
    cases = [(n, 2, None, i % 2, 0) for i, n in enumerate(lengths)]
    cases += [(30, 1, 23, 0, 1), (30, 1, 12, 1, 0), (9, 2, None, 1, 1), (30, 2, 19, 1, 1)]
    assert_like_numpy(cases, dtype=dtype, tolerance=tolerance)


def test_one_compile_serves_every_length():
    """The square of the last length's indices needs more than 32 bits."""
    assert_like_numpy([(12, 2, None, 1, 0)], "batch", "length", lengths=(1, 2, 5, 64, 70001))


def test_frames_of_a_symbolic_signal():
    g = Graph(opset=17)
    x = g.input(normal(2, 50, 1), "batch", "samples")
    g.STFT(x, 7, normal(12))
    g.check({x: normal(1, 12, 1)})


def test_an_empty_transform_is_refused():
    g = Graph(opset=17)
    g.DFT(g.input(normal(1, 4, 2)), 0)
    with pytest.raises(rp.Error, match="length must be at least 1, not 0"):
        vulkan.compile(g.model())


def test_an_exported_atan2_is_zero_at_the_origin_and_a_plain_quotient_is_not():
    text = """<ir_version: 8, opset_import: ["": 18]> g (float[n] y, float[n] x) => (angle, other) {
        zero = Constant <value = float {0}> ()  pi = Constant <value = float {3.14159265}> ()
        ratio = Div (y, x)  plain = Atan (ratio)  above = Add (plain, pi)  below = Sub (plain, pi)
        is_up = Greater (y, zero)  is_left = Less (x, zero)  turned = Where (is_up, above, below)
        angle = Where (is_left, turned, plain)  other = Where (is_up, turned, plain) }"""
    y, x = np.float32([[0, 0, 1, 1, -1, -2, np.nan], [0, 2, 0, -1, -3, 5, 0]])
    model = vulkan.compile(onnx.parser.parse_model(text))
    for loose in ((y[:1], x[:3]), (y, x[:1])):
        np.testing.assert_allclose(model(*loose)[0], np.arctan2(*loose), atol=1e-6)
    angle, other = model(y, x)
    np.testing.assert_allclose(angle, np.arctan2(y, x), atol=1e-6)
    assert np.isnan(other[0])

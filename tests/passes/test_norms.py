import pytest

import relax_passes as rp
from tests.passes.support import assert_left_alone, assert_rewrites, f32, main

PARAMS = {
    "x": f32("n", 3, 4, 5),
    "y": f32("n", 3, 4, 5),
    "g": f32(5),
    "b": f32(5),
    "h": f32(3),
    "p": f32(4, 5),
}


def mean(value, axes):
    return f"R.mean({value}, {axes}, keepdims=True)"


def decomposed(result, axes=(-1,), square="R.power(d, c(2))"):
    return f"d = x - {mean('x', list(axes))}; v = {mean(square, list(axes))} + c(0.125); {result}"


RMS = f"v = {mean('x * x', [-1])} + c(0.125)"
CHANNELS = "R.reshape(h, [3, 1, 1])"
FORMS = {
    decomposed("d / R.sqrt(v) * g + b"): "R.nn.layer_norm(x, g, b, [3], 0.125)",
    decomposed("b + (g * R.rsqrt(v)) * d", square="d * d"): "R.nn.layer_norm(x, g, b, [3], 0.125)",
    decomposed(
        "g * d / R.power(v, c(0.5))", square="R.square(d)"
    ): "R.nn.layer_norm(x, g, c([0] * 5), [3], 0.125)",
    decomposed("d * (c(1) / R.sqrt(v))"): "R.nn.layer_norm(x, c([1] * 5), c([0] * 5), [3], 0.125)",
    decomposed("d / R.sqrt(v) * g + y"): "R.nn.layer_norm(x, g, c([0] * 5), [3], 0.125) + y",
    decomposed("d / R.sqrt(v) * p + p", axes=(3, 2)): "R.nn.layer_norm(x, p, p, [2, 3], 0.125)",
    f"(x - {mean('x', [2, 3])}) / R.sqrt(R.variance(x, [2, 3], True) + c(0.125)) * {CHANNELS} + {CHANNELS}": (
        "R.nn.instance_norm(x, h, h, 1, [2, 3], 0.125)"
    ),
    decomposed(
        "d / R.sqrt(v)", axes=(2, 3)
    ): "R.nn.instance_norm(x, c([1] * 3), c([0] * 3), 1, [2, 3], 0.125)",
    decomposed("d / R.sqrt(v) * g + b", axes=(1, 2)): "R.nn.instance_norm(x, g, b, 3, [1, 2], 0.125)",
    f"{RMS}; g * (x * R.rsqrt(v))": "R.nn.rms_norm(x, g, [3], 0.125)",
    f"{RMS}; x / R.sqrt(v)": "R.nn.rms_norm(x, c([1] * 5), [3], 0.125)",
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_fused(form, backend):
    before = main(form, **PARAMS)
    backend.check(before, assert_rewrites(rp.FuseNorms(), before, main(FORMS[form], **PARAMS)))


def test_a_symbolic_width(backend):
    before = main(decomposed("d / R.sqrt(v) * g"), x=f32(2, "k"), g=f32("k"))
    expected = main("R.nn.layer_norm(x, g, R.full([k], c(0)), [1], 0.125)", x=f32(2, "k"), g=f32("k"))
    backend.check(before, assert_rewrites(rp.FuseNorms(), before, expected))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (decomposed("(d / R.sqrt(v), v)"), "add's result is also an output"),
        (decomposed("d / R.sqrt(v)", axes=(1,)), "neither the last ones nor the spatial ones"),
        (decomposed("d / R.sqrt(v)", square="R.power(d, c(4))"), "the constant 4 is not 2"),
        (f"{RMS}; y * R.rsqrt(v)", "the two x differ"),
        (f"x * R.rsqrt({mean('x * x', [1])} + c(0.125))", "not the last ones"),
        ("p * R.rsqrt(R.mean(p * p, [0]) + c(0.125))", "drops its axes"),
    ],
)
def test_a_near_miss_is_left_alone_and_explained(body, reason):
    assert_left_alone(rp.FuseNorms(), main(body, **PARAMS), reason)


def test_means_over_different_axes_are_no_layer_norm():
    centered = f"d = x - {mean('x', [2])}; "
    before = main(centered + f"d / R.sqrt({mean('d * d', [3])} + c(0.125))", **PARAMS)
    assert_rewrites(
        rp.FuseNorms(), before, main(centered + "R.nn.rms_norm(d, c([1] * 5), [3], 0.125)", **PARAMS)
    )

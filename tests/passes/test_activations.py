import itertools

import numpy as np
import pytest

import relax_passes as rp
from tests.passes.support import apply, assert_left_alone, assert_rewrites, f32, main, tensor

PARAMS = {"x": f32("n", 4, 5), "y": f32("n", 4, 5), "a": f32(4, 1), "b": f32(5), "v": f32(4)}
ERF = "(c(1) + R.erf(x / c(1.4142135)))"
TANH = "(c(1) + R.tanh(c(0.7978846) * (x + c(0.044715) * R.power(x, c(3)))))"


def products(*factors):
    """Every order and grouping of three factors."""
    return [
        form
        for a, b, c in itertools.permutations(factors)
        for form in (f"({a} * {b}) * {c}", f"{a} * ({b} * {c})")
    ]


def gelu_tanh(argument):
    return f"c(0.5) * x * (R.tanh({argument}) + c(1))"


GELU = [
    *products("c(0.5)", "x", ERF),
    "x * (R.erf(x * c(0.70710678)) + c(1)) * c(0.5)",
    "x * (R.erf(c(0.707) * x) + c(1)) / c(2)",
    "c(0.5) * x * (c(1) + R.erf(x / c(1.414)))",
    "c([[[0.5]]]) * x * (c([1]) + R.erf(x / R.sqrt(c(2))))",
    "x * (c(0.5) + R.erf(x / c(1.4142135)) * c(0.5))",
]
GELU_TANH = [
    *products("c(0.5)", "x", TANH),
    gelu_tanh("(x * x * x * c(0.044715) + x) * c(0.79788)"),
    gelu_tanh("c(0.7978846) * (x + c(0.044715) * x * x * x)"),
    gelu_tanh("c(0.7978846) * (x + c(0.044715) * (x * R.square(x)))"),
    gelu_tanh("c(0.7978846) * (x + (c(0.044715) * x) * R.power(x, c(2)))"),
    gelu_tanh("x * c(0.7978846) * (c(1) + c(0.044715) * x * x)"),
    gelu_tanh("c(0.7978846) * (x * (R.square(x) * c(0.044715) + c(1)))"),
    gelu_tanh("x * (c(0.7978846) + c(0.0356774) * (x * x))"),
    gelu_tanh("x * c(0.7978846) + c(0.0356774) * R.power(x, c(3))"),
]
LEAKY = {
    "R.maximum(c(0.25) * x, x)": 0.25,
    "R.maximum(x, x * c([[0.25]]))": 0.25,
    "R.maximum(x, x * c(0))": 0.0,
    "R.maximum(x, x * c(1))": 1.0,
    "R.where(x > c(0), x, x * c(3))": 3.0,
    "R.where(x >= c(0), x, c(-0.5) * x)": -0.5,
    "R.where(x < c(0), x * c(0.25), x)": 0.25,
    "R.where(R.less(c(0), x), x, x * c(0.25))": 0.25,
    "R.where(R.greater_equal(c(0), x), x * c(0.25), x)": 0.25,
}
PRELU = {
    "a * R.nn.relu(-x) + R.nn.relu(x)": "R.nn.prelu(x, -R.reshape(a, [4]), axis=1)",
    "R.nn.relu(x) + R.nn.relu(x * c(-1)) * b": "R.nn.prelu(x, -b, axis=2)",
    "R.nn.relu(x) + R.nn.relu(-x) * c([[1], [2], [3], [4]])": "R.nn.prelu(x, c([-1, -2, -3, -4]), axis=1)",
    "R.nn.relu(x) - b * R.nn.relu(-x)": "R.nn.prelu(x, b, axis=2)",
    "R.where(x > c(0), x, R.reshape(v, [1, 4, 1]) * x)": "R.nn.prelu(x, v, axis=1)",
    "R.where(x < c(0), x * b, x)": "R.nn.prelu(x, b, axis=2)",
    "R.maximum(c(0), x) + b * R.minimum(x, c(0))": "R.nn.prelu(x, b, axis=2)",
    "t = R.permute_dims(x, [0, 2, 1]); v * R.nn.relu(-t) + R.nn.relu(t)": (
        "t = R.permute_dims(x, [0, 2, 1]); R.nn.prelu(t, -v, axis=2)"
    ),
}
SILU = ["x * R.sigmoid(x)", "R.sigmoid(x) * x", "x / (c(1) + R.exp(-x))", "c(1) / (R.exp(-x) + c(1)) * x"]
SOFTPLUS = ["R.log(R.exp(x) + c(1))", "R.maximum(x, c(0)) + R.log(c(1) + R.exp(-R.abs(x)))"]
FORMS = {
    rp.FuseGeluExact: dict.fromkeys(GELU, "R.nn.gelu(x)"),
    rp.FuseGeluTanh: dict.fromkeys(GELU_TANH, "R.nn.gelu_tanh(x)"),
    rp.FuseLeakyRelu: {form: f"R.nn.leakyrelu(x, {slope})" for form, slope in LEAKY.items()},
    rp.FusePRelu: PRELU,
    rp.PReluToLeakyRelu: {"R.nn.prelu(x, c([0.25] * 4), axis=1)": "R.nn.leakyrelu(x, 0.25)"},
    rp.FuseSilu: dict.fromkeys(SILU, "R.nn.silu(x)"),
    rp.FuseSoftplus: dict.fromkeys(SOFTPLUS, "R.nn.softplus(x)"),
}


@pytest.mark.parametrize(("make_pass", "before"), [(p, form) for p, forms in FORMS.items() for form in forms])
def test_each_form_is_fused(make_pass, before):
    before, expected = main(before, **PARAMS), main(FORMS[make_pass][before], **PARAMS)
    assert_rewrites(make_pass(), before, expected)
    assert_rewrites(rp.FuseActivations(), before, expected)


@pytest.mark.parametrize("make_pass", FORMS)
def test_fused_forms_give_what_numpy_gives(make_pass, backend):
    lines = [form.rpartition("; ") for form in FORMS[make_pass]]
    body = (
        "".join(setup + separator for setup, separator, _ in lines) + f"({', '.join(r for *_, r in lines)},)"
    )
    before = main(body, **PARAMS)
    backend.check(before, make_pass()(before), tolerance=2e-4)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (f"c(0.5002) * x * {ERF}", "the constant 0.5002 is not 0.5"),
        ("c(0.5) * x * (c(1) + R.erf(x / c(1.41)))", "the constant 1.41 is not 1.41421"),
        (gelu_tanh("c(0.7978846) * (x + c(0.0447) * R.power(x, c(3)))"), "the constant 0.0447 is not"),
        (
            gelu_tanh("c(0.7978846) * (x + c(0.044715) * R.power(x, c(3.0001)))"),
            "the constant 3.0001 is not 3",
        ),
        (f"c(0.5) * y * {ERF}", "the two x differ"),
        (f"c([[[[0.5]]]]) * x * {ERF}", "a broadcast changes the result"),
        (f"c([0.5] * 5) * x * {ERF}", None),
        ("e = R.erf(x / c(1.4142135)); (c(0.5) * x * (c(1) + e), e)", "erf's result is also an output"),
        (
            "e = R.erf(x / c(1.4142135)); f = e; (c(0.5) * x * (c(1) + e), f)",
            "erf's result is also an output",
        ),
        (f"h = c(0.5) * x; h * {TANH} - R.exp(h)", "multiply's result is also used by exp"),
        ("R.maximum(x * c(1.5), x)", "the slope 1.5 is outside [0, 1]"),
        ("R.maximum(x * c(-0.1), x)", "outside [0, 1]"),
        ("R.maximum(x * c(0.1), y)", "the two x differ"),
        ("R.where(x > c(0.001), x, x * c(0.1))", "the constant 0.001 is not 0"),
        ("R.where(x > c(0), x * c(0.1), x)", None),
        ("R.where(x > c(0), x, x * y)", "more than one axis"),
        ("R.where(x > c(0), x, x * R.reshape(v, [4, 1, 1, 1]))", "a broadcast raises the rank"),
        ("b * R.nn.relu(-y) + R.nn.relu(x)", "the two x differ"),
        ("R.nn.prelu(x, c([0.25, 0.25, 0.25, 0.25001]), axis=1)", None),
        ("R.nn.prelu(x, v, axis=1)", None),
        ("x * R.sigmoid(y)", "the two x differ"),
        ("R.log(R.exp(x) + c(2))", "the constant 2 is not 1"),
    ],
)
def test_a_near_miss_is_left_alone_and_explained(body, reason):
    assert_left_alone(rp.FuseActivations(), main(body, **PARAMS), reason)


def test_slopes_that_broadcast_the_data_are_not_prelu():
    mod = main("R.where(x > c(0), x, x * a)", x=f32(2, 1), a=f32(4))
    assert_left_alone(rp.FusePRelu(), mod, "do not match the channels")


def test_prelu_is_not_made_where_tvm_could_not_compile_it():
    mod = main("R.where(x > c(0), x, x * a)", x=f32(2, "n"), a=f32("n"))
    assert_left_alone(rp.FusePRelu(), mod, "fixed channel count")


def test_integers_are_left_alone():
    assert_left_alone(
        rp.FuseActivations(), main("R.where(x > c(0), x, x * c(3))", "int32", x=tensor("int32", 4))
    )


def test_one_slope_ends_as_leaky_relu():
    before = main("c(-0.25) * R.nn.relu(-x) + R.nn.relu(x)", **PARAMS)
    assert_rewrites(rp.FuseActivations(), before, main("R.nn.leakyrelu(x, 0.25)", **PARAMS))


@pytest.mark.parametrize(
    ("dtype", "root_of_two"), [("float16", 1.4135), ("bfloat16", 1.42), ("float64", 1.414)]
)
def test_constants_match_within_the_precision_of_their_dtype(dtype, root_of_two):
    x = tensor(dtype, 4)
    before = main(f"c(0.5) * x * (c(1) + R.erf(x / c({root_of_two})))", dtype, x=x)
    assert_rewrites(rp.FuseGeluExact(), before, main("R.nn.gelu(x)", x=x))


def test_x_may_itself_be_a_product_and_the_result_a_factor():
    before = main(f"x = y * y; c(0.5) * x * {ERF} * y", y=f32(4))
    assert_rewrites(rp.FuseGeluExact(), before, main("x = y * y; R.nn.gelu(x) * y", y=f32(4)))


def test_large_finite_inputs_stay_finite(backend):
    before = main(f"({GELU[0]}, {GELU_TANH[0]}, {SILU[0]}, {SOFTPLUS[1]})", x=f32(2))
    after = apply(rp.FuseActivations(), before)
    backend.check(before, after, [np.float32([-1e4, 1e4])])

import pytest
import tvm
from tvm import relax

import relax_passes as rp
from tests.passes.lift_params.checks import assert_same_results, result_of_tvm
from tests.passes.support import apply, assert_left_alone, assert_rewrites, f32, function, main, module

M = f32(4, 4)
PARAMS = {"x": M, "w": M, "u": M}
SYMBOLIC = {"x": f32(1), "w": f32("m", 4)}
UNKNOWN = {"x": f32(1), "w": "R.Tensor(ndim=1, dtype='float32')"}


def pair(first, second, params=PARAMS, second_params=None):
    return module(function("f", first, 1, **params), function("g", second, 1, **(second_params or params)))


def test_before_and_after():
    before = pair("a = R.exp(w); b = R.abs(u); x * a + b", "b = R.abs(u); a = R.exp(w); x * b - R.tanh(a)")
    transform = "w = model_params[0]; a = R.exp(w); u = model_params[1]; b = R.abs(u); (a, b)"
    expected = module(
        function("f", "x * a + b", 1, x=M, a=M, b=M),
        function("g", "x * b - R.tanh(a)", 1, x=M, a=M, b=M),
        function("transform_params", transform, 0, model_params=f"R.Tuple({M}, {M})"),
    )
    tvm.ir.assert_structural_equal(relax.transform.LiftTransformParams(True)(before), expected)
    for mode in (True, [], ["f", "g"]):
        assert_rewrites(rp.LiftTransformParams(mode), before, expected)


CAST = "v = R.match_cast(w, R.Tensor([k], 'float32')); "
# For each case, the module and the names of the values that `f` is handed.
CASES = {
    "only one transforms": (pair("x + R.exp(w)", "x + w"), ["w"]),
    "only one uses": (pair("x + u", "t = R.exp(w); x + t"), ["w", "u"]),
    "only one returns": (
        module(
            function("f", "R.exp(x)", 1, **PARAMS), function("g", "(x, (u,))", 1, dataflow=False, **PARAMS)
        ),
        ["u"],
    ),
    "twice and once": (pair("a = R.exp(w); b = R.exp(w); x * a + b", "x + R.exp(w)"), ["a"]),
    "twice and never": (pair("x * R.exp(w) + R.exp(w)", "x + w"), ["w"]),
    "other constants": (pair("x + w * c(2)", "x + w * c(3)"), ["w"]),
    "other attributes": (pair("x + R.sum(w, [0])", "x + R.sum(w, [1])"), ["w"]),
    "through an alias": (pair("t = R.exp(w); x + t", "v = w; x + R.exp(v)"), ["t"]),
    "symbolic": (
        pair(
            "t = R.reshape(w, [4, m]); x + t",
            "x * R.reshape(w, [4, k])",
            SYMBOLIC,
            SYMBOLIC | {"w": f32("k", 4)},
        ),
        ["t"],
    ),
    "size that only one needs": (
        pair("t = R.sum(w); x + t", "R.broadcast_to(x * R.sum(w), [m])", SYMBOLIC),
        ["vars_from_compile_time_params", "t"],
    ),
    "sizes from the input": (
        pair("x + R.reshape(w, [m, n])", "x * R.reshape(w, [m, n])", {"x": f32("m", "n"), "w": f32("m * n")}),
        ["w"],
    ),
    "cast of the input": (pair(f"y = R.match_cast(x, {M}); t = R.exp(w); y + t", "x + R.exp(w)"), ["t"]),
    "cast in both": (pair(CAST + "t = R.exp(v); x + t", CAST + "x * R.exp(v)", UNKNOWN), ["t"]),
    "cast in one": (
        pair("v = R.match_cast(w, R.Tensor([n, 4], 'float32')); x + R.exp(v)", "x + R.exp(w)", SYMBOLIC),
        ["w"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_keep_compact_lifts_once_what_all_have(case, backend):
    before, handed = CASES[case]
    after = apply(rp.LiftTransformParams(True, keep_compact=True), before)
    assert [param.name for param in after["f"].params[1:]] == handed
    assert len(after["g"].params) == len(after["f"].params)
    backend.check(before, after, names=["f", "g"])


# TVM's pass refuses the casts, and leaves a variable or a size undefined in the others.
BEYOND_STOCK = {"only one returns", "twice and never", "sizes from the input"}
BEYOND_STOCK |= {case for case in CASES if "cast" in case}


@pytest.mark.parametrize("case", CASES)
def test_by_default_it_shares_what_tvms_pass_shares(case):
    before = CASES[case][0]
    after = rp.LiftTransformParams(True)(before)
    relax.analysis.well_formed(after)
    assert_same_results(before, after, "fg")
    stock = result_of_tvm(before, True)
    assert (stock is None) == (case in BEYOND_STOCK)
    if stock is not None:
        tvm.ir.assert_structural_equal(after, stock)


def test_a_later_function_may_name_more_sizes():
    tied, free = {"x": f32(1), "w": f32("m"), "u": f32("m")}, {"x": f32(1), "w": f32("m"), "u": f32("k")}
    before = pair("x + w + u", "(x + w, x + u)", tied, free)
    tvm.ir.assert_structural_equal(rp.LiftTransformParams(True)(before), result_of_tvm(before, True))
    with pytest.raises(rp.Error, match="the sizes k and m of one are one size in the other"):
        rp.LiftTransformParams(True)(pair("x", "R.broadcast_to(x, [m, k])", tied, free))


def test_functions_outside_the_list_are_untouched():
    before = module(*(function(name, "x + R.exp(w)", 1, **PARAMS) for name in "fgh"))
    after = apply(rp.LiftTransformParams(["h", "f"]), before)
    assert after["g"].same_as(before["g"])
    assert len(after["f"].params) == len(after["h"].params) == 2


@pytest.mark.parametrize("mode", [False, True, []], ids=str)
def test_no_function_has_num_input(mode):
    assert_left_alone(rp.LiftTransformParams(mode), main("x + R.exp(w)", **PARAMS))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (PARAMS, {"x": M, "w": M}, "2 and 1 weights, so 'u' has no counterpart"),
        (PARAMS, {"x": M, "w": M, "v": f32(4)}, "'u' is .* and 'v' is"),
        ({"x": M, "w": f32("m", "n")}, {"x": M, "v": f32("m", "m")}, "'w' is .* and 'v' is"),
        ({"x": M, "w": f32("m", "m")}, {"x": M, "v": f32("m", "n")}, "'w' is .* and 'v' is"),
    ],
)
def test_weights_that_cannot_be_shared_are_named(first, second, message):
    with pytest.raises(rp.Error, match=f"f and g cannot share their weights: .*{message}"):
        rp.LiftTransformParams(True)(pair("x", "x", first, second))


@pytest.mark.parametrize(
    ("name", "message"), [("absent", "is not in the module"), ("main", "with num_input")]
)
def test_a_wrong_name_in_the_list(name, message):
    with pytest.raises(rp.Error, match=f"'{name}', which .*{message}"):
        rp.LiftTransformParams([name])(main("x", x=M))

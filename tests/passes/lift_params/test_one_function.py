import functools

import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm import relax

import relax_passes as rp
from relax_passes.passes.lift_params import weight_only_vars
from tests.passes import reference
from tests.passes.support import (
    apply,
    assert_close,
    assert_rewrites,
    call_lifted,
    f32,
    function,
    main,
    module,
    random_arguments,
    tensor,
)

M = f32(4, 4)
PARAMS = {"x": M, "w": M, "u": M}
MODES = [False, True, ["main"]]


def weighted(body, **params):
    return main(body, num_input=1, **(params or PARAMS))


def signature(func):
    return [param.name for param in func.params]


def test_before_and_after():
    before = weighted("t = R.permute_dims(w); R.matmul(x, t) + u")
    transform = "w = model_params[0]; t = R.permute_dims(w); u = model_params[1]; (u, t)"
    expected = module(
        function("main", "R.matmul(x, t) + u", 1, x=M, u=M, t=M),
        function("main_transform_params", transform, 0, model_params=f"R.Tuple({M}, {M})"),
    )
    assert_rewrites(rp.LiftTransformParams(), before, expected)


LIKE_STOCK = {
    "chain": weighted("R.matmul(x, R.exp(R.permute_dims(w)) * c(2)) + u"),
    "raw and transformed": weighted("x * w + R.exp(w)"),
    "written twice": weighted("x * R.exp(w) + R.exp(w)"),
    "unused weight": weighted("x + R.exp(u)"),
    "no weights": weighted("R.exp(x)", x=M),
    "constants stay": weighted("k1 = R.full([4, 4], c(2)); (x + k1) * (w + k1)"),
    "duplicate outputs": weighted("t = R.exp(w); (x + t, t, t, w)"),
    "nested tuple": weighted("t = (R.exp(w), u); (x, t)"),
    "tuple weight": weighted("x * R.exp(w[1]) + w[0]", x=M, w=f"R.Tuple({M}, {M})"),
    "outside dataflow": main("x + R.exp(w)", num_input=1, dataflow=False, **PARAMS),
    "symbolic": weighted("R.matmul(x, R.permute_dims(w))", x=f32("n", 4), w=f32("m", 4)),
    "size of a dropped weight": weighted(
        "R.reshape(x + R.reshape(w, [m * 4]), [4, m])", x=f32(1), w=f32("m", 4)
    ),
    "size of the input": weighted("x + R.broadcast_to(R.exp(w), [n, 4])", x=f32("n", 4), w=f32(4)),
    "broadcast": weighted("x + R.broadcast_to(w, [4, 4])", x=M, w=f32(4)),
}


@pytest.mark.parametrize("case", LIKE_STOCK)
def test_the_module_is_that_of_tvms_pass(case):
    stock = relax.transform.LiftTransformParams()(LIKE_STOCK[case])
    assert_rewrites(rp.LiftTransformParams(), LIKE_STOCK[case], stock)


def returning(result):
    body = f"""
        with R.dataflow():
            y = R.exp(x)
            t = R.permute_dims(w)
            R.output(y, t)
        {result}
    """
    return main(body, num_input=1, dataflow=False, **PARAMS)


BRANCHES = """
    with R.dataflow():
        t = R.exp(w)
        R.output(t)
    if flag:
        y = x + t
    else:
        y = x * R.abs(u)
    y
"""
CLOSURE = f"""
    with R.dataflow():
        t = R.exp(w)
        R.output(t)
    @R.function
    def inner(z: {M}) -> {M}:
        return z * t + u
    inner(x)
"""
UNKNOWN = "R.Tensor(ndim=1, dtype='float32')"
BEYOND_STOCK = {
    "returns a weight": (returning("u"), ["x", "u"]),
    "returns a transform": (returning("t"), ["x", "t"]),
    "returns nested": (returning("(y, (t, (u, t)))"), ["x", "u", "t"]),
    "returns only a weight": (main("w", num_input=1, dataflow=False, **PARAMS), ["x", "w"]),
    "size in arange": (
        weighted("R.astype(R.arange(m), 'float32') + x * R.sum(w)", x=f32(1), w=f32("m")),
        ["x", "vars_from_compile_time_params", "lv2"],
    ),
    "size returned": (
        main("(x, R.shape([m, 4]))", num_input=1, dataflow=False, x=M, w=f32("m")),
        ["x", "vars_from_compile_time_params"],
    ),
    "sizes from the input": (
        weighted("s = R.sum(w); x * R.reshape(R.exp(w), [m, n]) + s", x=f32("m", "n"), w=f32("m * n")),
        ["x", "w", "s"],
    ),
    "cast of unknown shape": (
        weighted("v = R.match_cast(w, R.Tensor([k], 'float32')); t = R.exp(v); x * t", x=f32(1), w=UNKNOWN),
        ["x", "t"],
    ),
    "cast to the input's size": (
        weighted("v = R.match_cast(w, R.Tensor([k], 'float32')); x * v", x=f32("k"), w=UNKNOWN),
        ["x", "w"],
    ),
    "size from a cast": (
        weighted(
            "v = R.match_cast(w, R.Tensor([k], 'float32')); R.broadcast_to(x, [k])", x=f32(1), w=UNKNOWN
        ),
        ["x", "vars_from_compile_time_params"],
    ),
    "branches": (
        main(BRANCHES, num_input=2, dataflow=False, x=M, flag=tensor("bool"), w=M, u=M),
        ["x", "flag", "u", "t"],
    ),
    "closure": (main(CLOSURE, num_input=1, dataflow=False, **PARAMS), ["x", "u", "t"]),
}


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("case", BEYOND_STOCK)
def test_the_run_gets_all_that_it_needs(case, mode):
    before, params = BEYOND_STOCK[case]
    after = apply(rp.LiftTransformParams(mode), before)
    assert signature(after["main"]) == params
    args = random_arguments(before["main"])
    result = call_lifted(functools.partial(reference.evaluate, after), after, "main", args)
    assert_close(result, reference.evaluate(before, "main", args), 0)


@pytest.mark.parametrize("case", [*LIKE_STOCK, *BEYOND_STOCK])
def test_results(case, backend):
    before = LIKE_STOCK[case] if case in LIKE_STOCK else BEYOND_STOCK[case][0]
    backend.check(before, rp.LiftTransformParams()(before))


def test_a_scalar_weight_that_is_also_a_size():
    before = weighted("t = R.exp(w); x + t", x=f32(1), size="R.Prim('int64')", w=f32("size"))
    after = apply(rp.LiftTransformParams(), before)
    machine = relax.VirtualMachine(tvm.compile(after, "llvm"), tvm.cpu())
    weights = machine["main_transform_params"]([3, tvm.runtime.tensor(np.zeros(3, np.float32))])
    assert machine["main"](tvm.runtime.tensor(np.ones(1, np.float32)), *weights).numpy().tolist() == [2, 2, 2]


def test_impure_calls_stay_put():
    body = "t = R.call_packed('shuffle', w, ty_args=R.Tensor((4, 4), 'float32')); x + t"
    before = main(body, num_input=1, dataflow=False, pure=False, x=M, w=M)
    tvm.ir.assert_structural_equal(apply(rp.LiftTransformParams(), before)["main"], before["main"])


def test_stop_lift_params_is_consumed_and_a_second_lifting_composes(backend):
    before = weighted("t = R.exp(w); s = R.abs(R.builtin.stop_lift_params(t)); x + s")
    once = rp.LiftTransformParams()(before)
    tvm.ir.assert_structural_equal(once["main"], weighted("x + R.abs(t)", x=M, t=M)["main"])
    twice = apply(rp.LiftTransformParams(), once)
    tvm.ir.assert_structural_equal(twice["main"], weighted("x + s", x=M, s=M)["main"])
    backend.check(before, once)
    backend.check(before, twice)


def test_the_option_to_consume_the_weights():
    before = LIKE_STOCK["chain"]
    with tvm.transform.PassContext(config={"relax.lift_transform_params.consume_params": True}):
        after = apply(rp.LiftTransformParams(), before)
    x, w, u = random_arguments(before["main"])
    weights = tvm_ffi.convert([tvm.runtime.tensor(w), tvm.runtime.tensor(u)])
    machine = relax.VirtualMachine(tvm.compile(after, "llvm"), tvm.cpu())
    result = machine["main"](tvm.runtime.tensor(x), *machine["main_transform_params"](weights))
    assert list(weights) == [None, None]
    assert_close(result.numpy(), x @ (np.exp(w.T) * 2) + u, 1e-5)


COMPACT = {"x": M, "v": f32(4), "q": tensor("int8", 4, 4)}
DEQUANTIZED = "R.dequantize(t, c(0.5), R.const(1, 'int8'))"


@pytest.mark.parametrize(
    ("body", "params"),
    [
        ("t = R.exp(v); x + R.abs(R.broadcast_to(t, [4, 4]))", ["x", "t"]),
        (f"t = R.permute_dims(q); x + R.permute_dims({DEQUANTIZED})", ["x", "t"]),
        ("x + R.astype(q, 'float32') * c(0.5)", ["x", "q"]),
        ("x + R.reshape(v, [4, 1]) * v", ["x", "v", "lv"]),
        ("t = R.matmul(R.reshape(v, [4, 1]), R.reshape(v, [1, 4])); x + t", ["x", "t"]),
        ("t = R.sum(R.broadcast_to(v, [4, 4]), [1]); x + t", ["x", "t"]),
        ("t = R.broadcast_to(v, [4, 4]); x + R.builtin.stop_lift_params(t)", ["x", "t"]),
        ("t = R.full([4, 4], c(2)); x + R.builtin.stop_lift_params(t)", ["x", "t"]),
    ],
)
def test_keep_compact(body, params, backend):
    before = weighted(body, **COMPACT)
    after = rp.LiftTransformParams(keep_compact=True)(before)
    assert signature(after["main"]) == params
    backend.check(before, after)


def test_weight_only_vars():
    func = weighted("t = R.exp(v); wide = R.broadcast_to(t, [4, 4]); x + wide", **COMPACT)["main"]
    assert {var.name for var in weight_only_vars(func)} == {"v", "q", "t"}
    assert weight_only_vars(func.without_attr("num_input")) == set()


@pytest.mark.parametrize("mode", [False, True, ["callee"]], ids=str)
def test_a_caller_of_a_lifted_function_is_refused(mode):
    mod = module(
        function("callee", "x + R.exp(w)", 1, x=M, w=M), function("main", "Module.callee(x, x)", x=M)
    )
    with pytest.raises(rp.Error, match="weights of callee, because main calls it"):
        rp.LiftTransformParams(mode)(mod)


def test_a_caller_is_fine_where_nothing_changes(backend):
    before = module(function("callee", "x + w", 1, x=M, w=M), function("main", "Module.callee(x, x)", x=M))
    backend.check(before, apply(rp.LiftTransformParams(), before), names=["main", "callee"])


def test_bad_input():
    with pytest.raises(rp.Error, match="num_input=4 but 3 parameters"):
        rp.LiftTransformParams()(main("x", num_input=4, **PARAMS))
    with pytest.raises(rp.Error, match="already has a function main_transform_params"):
        rp.LiftTransformParams()(
            module(function("main", "x + w", 1, x=M, w=M), function("main_transform_params", "x", x=M))
        )
    with pytest.raises(rp.Error, match="a bool or a list"):
        rp.LiftTransformParams("main")

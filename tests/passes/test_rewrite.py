"""What the engine promises for every pass, shown on one of them."""

import numpy as np
import pytest
import tvm
from tvm import relax

import relax_passes as rp
from relax_passes.ir import report
from relax_passes.ir.rewrite import Op, Rule, Value, rewrite_pass
from tests.passes.support import (
    apply,
    assert_left_alone,
    assert_rewrites,
    f32,
    function,
    main,
    module,
    tensor,
)

X = f32("n", 4)
FLAG = tensor("bool")
PLACES = {
    "outside dataflow": "y = {x}; R.exp(y)",
    "if branches": """
        if flag:
            y = {x}
        else:
            z = R.exp(x)
            y = {z}
        y
    """,
    "local function": f"""
        @R.function
        def inner(z: {X}) -> {X}:
            with R.dataflow():
                y = {{z}}
                R.output(y)
            return y
        inner(x)
    """,
}
# For each family, a decomposed form and what it becomes.
REWRITES = {
    "activation": ("{0} * R.sigmoid({0})", "R.nn.silu({0})"),
    "norm": (
        "{0} * R.rsqrt(R.mean(R.square({0}), [1], keepdims=True) + c(0.5))",
        "R.nn.rms_norm({0}, c([1] * 4), [1], 0.5)",
    ),
    "pad": (
        "R.sum(R.nn.pad(R.nn.pad({0}, [0, 0, 1, 0]), [0, 0, 0, 1]), [1], keepdims=True) + {0}",
        "R.sum(R.nn.pad({0}, [0, 0, 1, 1]), [1], keepdims=True) + {0}",
    ),
}


def in_place(place, form):
    return main(PLACES[place].format(x=form.format("x"), z=form.format("z")), dataflow=False, x=X, flag=FLAG)


@pytest.mark.parametrize("family", REWRITES)
@pytest.mark.parametrize("place", PLACES)
def test_rewrites_reach_every_scope(place, family):
    assert_rewrites(rp.optimize(), *(in_place(place, form) for form in REWRITES[family]))


@pytest.mark.parametrize("place", PLACES)
def test_every_scope_gives_what_numpy_gives(place, our_backend):
    before = in_place(place, " + ".join(decomposed for decomposed, _ in REWRITES.values()))
    for flag in (True, False):
        our_backend.check(before, rp.optimize()(before), [np.float32([[1, -2, 3, 0.5]]), np.array(flag)])


def test_attributes_and_other_functions_are_kept():
    def build(body):
        mod = module(function("main", body, num_input=1, x=X), function("other", "R.exp(x)", x=X))
        mod["main"] = mod["main"].with_attr("note", "kept")
        return mod.with_attr("origin", "test")

    assert_rewrites(rp.optimize(), build("x * R.sigmoid(x)"), build("R.nn.silu(x)"))


def test_aliases_and_named_constants_are_seen_through():
    before = main("one = c(1); y = x; e = R.exp(y); f = e; R.log(f + one)", x=X)
    assert_rewrites(rp.FuseSoftplus(), before, main("y = x; R.nn.softplus(y)", x=X))


def test_a_use_inside_a_branch_counts():
    body = """
        s = R.sigmoid(x)
        y = x * s
        if flag:
            z = y
        else:
            z = R.exp(s)
        z
    """
    assert_left_alone(rp.FuseSilu(), main(body, dataflow=False, x=X, flag=FLAG), "also used by exp")


def test_nothing_is_fused_across_a_call_that_may_change_x():
    body = "s = R.sigmoid(x); _ = R.call_packed('overwrite', x, ty_args=R.Tuple()); x * s"
    assert_left_alone(rp.optimize(), main(body, dataflow=False, pure=False, x=X))


def test_a_variable_is_not_used_outside_its_dataflow_block():
    body = """
        with R.dataflow():
            y = R.abs(x)
            e = R.exp(y)
            R.output(e)
        R.log(e + c(1))
    """
    assert_left_alone(rp.FuseSoftplus(), main(body, dataflow=False, x=X), "y is not visible")


def test_unknown_shapes_fuse_unless_a_constant_might_broadcast():
    x = "R.Tensor(dtype='float32')"
    assert_rewrites(
        rp.FuseLeakyRelu(), main("R.maximum(x, x * c(0.5))", x=x), main("R.nn.leakyrelu(x, 0.5)", x=x)
    )
    assert_left_alone(rp.FuseLeakyRelu(), main("R.maximum(x, x * c([[0.5]]))", x=x), "unknown rank")


def test_a_new_pattern_is_a_few_lines_and_is_reported():
    x = Value("x")
    rule = Rule("tanh", 2 * Op("sigmoid", 2 * x) - 1, lambda match: relax.op.tanh(match["x"].expr))
    before = main("R.sigmoid(x / c(0.5)) * c(2) - c(1)", x=X)
    with report.recording() as events:
        after = rewrite_pass("FuseTanh", [rule])(before)
    tvm.ir.assert_structural_equal(after, main("R.tanh(x)", x=X))
    assert events == [report.Event("FuseTanh", "main", "result", "tanh")]


def test_a_chain_deeper_than_the_python_stack():
    x = relax.Var("x", relax.TensorType([1], "float32"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x], {"num_input": 0}):
        with builder.dataflow():
            y = x
            for _ in range(1500):
                y = builder.emit(relax.op.nn.pad(y, [1, 0]))
            y = builder.emit_output(y)
        builder.emit_func_output(y)
    assert len(apply(rp.optimize(), builder.get())["main"].body.blocks[0].bindings) == 2
    assert not apply(rp.LiftTransformParams(), builder.get())["main"].body.blocks

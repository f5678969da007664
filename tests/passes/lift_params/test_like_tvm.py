"""Wherever TVM's pass is right, ours gives the same module. Elsewhere ours is still right."""

import collections

import numpy as np
import pytest
import tvm
from tvm import relax

import relax_passes as rp
from tests.passes.lift_params.checks import assert_same_results, result_of_tvm
from tests.passes.lift_params.random_modules import random_module
from tests.passes.support import (
    f32,
    function,
    main,
    module,
    random_arguments,
)

M = f32(4, 4)
PAIR = f"R.Tuple({M}, {M})"
CONSUME = "relax.lift_transform_params.consume_params"


def single(body, **params):
    return main(body, num_input=1, **(params or {"x": M, "w": M, "u": M}))


def lifted(run, transform, weights=PAIR, **params):
    is_dataflow = transform != "model_params"
    return module(
        function("main", run, 1, **params),
        function("main_transform_params", transform, 0, is_dataflow, model_params=weights),
    )


FIXTURES = {
    "items of known tuples are folded": (
        single("a = (R.exp(w), u); b = (a,); inner = b[0]; t = inner[0]; p = (x, t); p[0] + p[1]"),
        lifted("p = (x, t); x + t", "w = model_params[0]; t = R.exp(w); (t,)", x=M, t=M),
    ),
    "each use fetches its weight": (
        single("t = w * w; x * t + w"),
        lifted(
            "x * t + w",
            "a = model_params[0]; b = model_params[0]; t = a * b; w = model_params[0]; (w, t)",
            x=M,
            w=M,
            t=M,
        ),
    ),
    "an alias fetches it once": (
        single("v = u; t = v * v; y = x; y + t"),
        lifted("x + t", "v = model_params[1]; t = v * v; (t,)", x=M, t=M),
    ),
    "unchanged weights are returned whole": (
        single("x * w + u"),
        lifted("x * w + u", "model_params", x=M, w=M, u=M),
    ),
    "literals are inlined and other constants stay": (
        single("two = c(2); ones = R.ones([4, 4], 'float32'); t = w + ones; x * two + t"),
        lifted(
            "two = c(2); ones = R.ones([4, 4], 'float32'); x * c(2) + t",
            "ones = R.ones([4, 4], 'float32'); w = model_params[0]; t = w + ones; (t,)",
            x=M,
            t=M,
        ),
    ),
    "a cast that renames a size is folded in the run": (
        single("v = R.match_cast(w, R.Tensor([k], 'float32')); x * R.exp(v)", x=f32(1), w=f32("m")),
        lifted("x * R.exp(w)", "model_params", f"R.Tuple({f32('m')})", x=f32(1), w=f32("m")),
    ),
}


@pytest.mark.parametrize("case", FIXTURES)
def test_before_and_expected(case):
    before, expected = FIXTURES[case]
    tvm.ir.assert_structural_equal(rp.LiftTransformParams()(before), expected)
    tvm.ir.assert_structural_equal(relax.transform.LiftTransformParams()(before), expected)


@pytest.mark.parametrize(
    ("names", "shared_transform", "consume"),
    [("f", False, False), ("fg", False, True), ("fg", True, False), ("fgh", ["h", "f"], False)],
    ids=str,
)
@pytest.mark.parametrize(
    "seeds", [range(25), pytest.param(range(25, 500), marks=pytest.mark.slow)], ids=["quick", "long"]
)
def test_random_modules_lifted_twice(names, shared_transform, consume, seeds):
    outcomes = collections.Counter()
    for seed in seeds:
        print("seed", seed)
        mod = before = random_module(seed, names)
        for _ in range(2):
            with tvm.transform.PassContext(config={CONSUME: consume}):
                expected = result_of_tvm(mod, shared_transform)
                mod = rp.LiftTransformParams(shared_transform)(mod)
            relax.analysis.well_formed(mod)
            if not consume:
                assert_same_results(
                    before, mod, names if shared_transform in (True, False) else shared_transform
                )
            if expected is not None:
                tvm.ir.assert_structural_equal(mod, expected)
            outcomes["compared" if expected is not None else "TVM is wrong"] += 1
            if any(not func.ret_ty.fields for func in mod.functions.values()):
                break  # TVM's pass would add a dead cast to a transform without results
    assert outcomes["compared"] > outcomes["TVM is wrong"]


def test_a_cast_between_two_sizes_keeps_its_check():
    before = single("v = R.match_cast(w, R.Tensor([n], 'float32')); R.exp(v)", x=f32("n"), w=f32("m"))
    after = rp.LiftTransformParams()(before)
    tvm.ir.assert_structural_equal(after["main"], before["main"])


def test_an_item_of_a_tuple_from_another_block():
    body = """
        with R.dataflow():
            a = R.exp(x)
            both = (a, x)
            R.output(both)
        between = R.abs(x)
        with R.dataflow():
            item = both[0]
            y = item * between + R.exp(w)
            R.output(y)
        y
    """
    before = main(body, num_input=1, dataflow=False, x=M, w=M)
    assert result_of_tvm(before, False) is None
    after = rp.LiftTransformParams()(before)
    relax.analysis.well_formed(after)
    assert_same_results(before, after, ["main"])


def test_weights_that_are_handed_on_whole_are_not_consumed():
    before = single("both = (w, u); t = R.exp(w); (x + t, both)")
    with tvm.transform.PassContext(config={CONSUME: True}):
        after = rp.LiftTransformParams()(before)
    machine = relax.VirtualMachine(tvm.compile(after, "llvm").mod, tvm.cpu())
    _, w, u = random_arguments(before["main"])
    both, _ = machine["main_transform_params"]([tvm.runtime.tensor(w), tvm.runtime.tensor(u)])
    np.testing.assert_array_equal([each.numpy() for each in both], [w, u])


def test_a_transform_without_results_is_final():
    once = rp.LiftTransformParams()(single("R.exp(x)"))
    tvm.ir.assert_structural_equal(rp.LiftTransformParams()(once), once)


def test_keep_compact_fetches_each_weight_once():
    after = rp.LiftTransformParams(keep_compact=True)(single("t = w * w; x * t + w"))
    expected = lifted("x * t + w", "w = model_params[0]; t = w * w; (w, t)", x=M, w=M, t=M)
    tvm.ir.assert_structural_equal(after, expected)

"""On random graphs, each pass and any order of passes gives what NumPy gives for the graph."""

import functools
import random

import pytest
import tvm
import tvm_ffi
from tvm import relax

import relax_passes as rp
from tests.passes import reference
from tests.passes.random_graphs import random_module
from tests.passes.support import apply, assert_close, call_lifted, random_arguments

PASSES = {name: getattr(rp, name) for name in rp.__all__ if name not in ("Error", "PReluToLeakyRelu")}
PASSES["PReluToLeakyRelu"] = lambda: tvm.transform.Sequential([rp.FusePRelu(), rp.PReluToLeakyRelu()])
PASSES["SharedLift"] = functools.partial(rp.LiftTransformParams, True, keep_compact=True)


@functools.cache
def case(seed):
    mod = random_module(seed)
    args = {name: random_arguments(mod[name], seed) for name in "fg"}
    return mod, args, {name: reference.evaluate(mod, name, args[name]) for name in "fg"}


def assert_same_results(after, seed):
    _, args, expected = case(seed)
    for name in "fg":
        result = call_lifted(functools.partial(reference.evaluate, after), after, name, args[name])
        assert_close(result, expected[name], 2e-5)


def in_random_order(mod, seed):
    rng = random.Random(seed)
    names = rng.choices(list(PASSES), k=12)
    # The two modes have different calling conventions, so one order keeps to one of them.
    left_out = rng.choice(["SharedLift", "LiftTransformParams"])
    return tvm.transform.Sequential([PASSES[name]() for name in names if name != left_out])(mod)


@pytest.mark.parametrize("name", PASSES)
def test_each_pass(name):
    changed = 0
    for seed in range(12):
        after = apply(PASSES[name](), case(seed)[0])
        changed += not tvm_ffi.structural_equal(after, case(seed)[0])
        assert_same_results(after, seed)
    assert changed, "the graphs never gave this pass anything to do"


@pytest.mark.parametrize("seed", range(24))
def test_random_orders(seed):
    after = in_random_order(case(seed)[0], seed)
    relax.analysis.well_formed(after)
    assert_same_results(after, seed)


@pytest.mark.parametrize("seed", range(2))
def test_random_orders_compiled(seed, our_backend):
    before = random_module(seed, steps=4)
    our_backend.check(before, in_random_order(before, seed), tolerance=1e-4, names="fg")

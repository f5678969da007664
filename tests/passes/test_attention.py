import numpy as np
import pytest

import relax_passes as rp
from tests.passes.support import (
    apply,
    assert_left_alone,
    assert_rewrites,
    f32,
    main,
    random_arguments,
    tensor,
)

PARAMS = {
    "q": f32(2, "n", 3, 4),
    "key": f32(2, "k", 3, 4),
    "v": f32(2, "k", 3, 8),
    "bias": f32(2, 1, 1, "k"),
    "flat": f32("n", "k"),
    "mask": tensor("bool", 1, 1, "n", "k"),
}
Q, K, V = (f"R.permute_dims({args})" for args in ("q, [0, 2, 1, 3]", "key, [0, 2, 3, 1]", "v, [0, 2, 1, 3]"))
SCORES = f"R.matmul({Q}, {K})"
FLAT_K = "R.reshape(R.permute_dims(key, [0, 2, 1, 3]), [6, k, 4])"
K_BY_RANK_3 = f"R.reshape(R.permute_dims({FLAT_K}, [0, 2, 1]), [2, 3, 4, k])"


def decomposed(logits, weights="p"):
    return f"p = R.nn.softmax({logits}); R.permute_dims(R.matmul({weights}, {V}), [0, 2, 1, 3])"


def fused(scale, bias=None):
    call = f"attention_bias(q, key, v, {bias}" if bias else "attention(q, key, v"
    return f"R.nn.{call}, scale=T.float32({scale}))"


GUARD = "R.where(R.isnan(p), c(0), p)"
FORMS = {
    decomposed(SCORES): fused(1),
    decomposed(f"{SCORES} / c(2) + bias"): fused(0.5, "bias"),
    decomposed(f"flat + c(0.25) * {SCORES}"): fused(0.25, "R.reshape(flat, [1, 1, n, k])"),
    decomposed(f"R.matmul({Q} * c(0.5), {K_BY_RANK_3} * c(0.25))", GUARD): fused(0.125),
    decomposed(f"R.where(mask, {SCORES}, c(-3e38)) + bias"): fused(1, "R.where(mask, c(0), c(-3e38)) + bias"),
    decomposed(f"R.where(mask, c(-3e38), {SCORES} + bias)"): fused(1, "R.where(mask, c(-3e38), bias)"),
    f"R.matmul(R.nn.softmax({SCORES}), {V})": f"R.permute_dims({fused(1)}, [0, 2, 1, 3])",
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_fused(form, backend):
    before = main(form, **PARAMS)
    backend.check(before, assert_rewrites(rp.FuseAttention(), before, main(FORMS[form], **PARAMS)))


@pytest.mark.parametrize("bias", [f32(2, 3, 5), f32(3, 1)])
def test_one_batch_axis(bias, backend):
    body = "R.matmul(R.nn.softmax(R.matmul(q, key) + bias), v)"
    before = main(body, q=f32(2, 3, 4), key=f32(2, 4, 5), v=f32(2, 5, 4), bias=bias)
    after = apply(rp.FuseAttention(), before)
    assert "attention_bias" in after.script()
    backend.check(before, after)


def test_a_wholly_masked_row_still_gives_zeros(our_backend):
    before = main(decomposed(f"{SCORES} + bias", GUARD), **PARAMS)
    expected = main(f"a = {fused(1, 'bias')}; R.where(R.isnan(a), c(0), a)", **PARAMS)
    args = random_arguments(before["main"])
    args[3][0] = -np.inf
    our_backend.check(before, assert_rewrites(rp.FuseAttention(), before, expected), args)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (f"p = R.nn.softmax({SCORES}); (R.matmul(p, {V}), p)", "softmax's result is also an output"),
        (f"R.matmul(R.nn.softmax({SCORES}, axis=2), {V})", "not over the keys"),
        (decomposed(f"R.where(mask, {SCORES}, c(-10))"), "not low enough"),
        (
            f"R.matmul(R.nn.softmax({SCORES}), R.sum({V}, [1], keepdims=True))",
            "the same one or two batch axes",
        ),
        (decomposed(f"{SCORES} * bias"), None),
    ],
)
def test_a_near_miss_is_left_alone_and_explained(body, reason):
    assert_left_alone(rp.FuseAttention(), main(body, **PARAMS), reason)

import numpy as np
import pytest
import torch

import relax_passes as rp
from tests.passes.support import (
    apply,
    assert_close,
    assert_left_alone,
    assert_rewrites,
    f32,
    main,
    random_arguments,
    tensor,
)

STATISTICS = dict.fromkeys(("gamma", "beta", "mean", "variance"), f32(4))
PARAMS = {"x": f32("n", 4, 6, 6), "w": f32(4, 4, 3, 3), "bias": f32(4, 1, 1), **STATISTICS}
SCALE = "s = gamma / R.sqrt(variance + c(0.125))"
SHIFT = "R.expand_dims(beta - mean * s, [1, 2])"


def norm(data, options="axis=1"):
    return f"R.nn.batch_norm({data}, gamma, beta, mean, variance, epsilon=0.125, training=False, {options})"


def test_folds_into_the_convolution():
    expected = main(f"{SCALE}; R.nn.conv2d(x, w * R.expand_dims(s, [1, 2, 3])) + {SHIFT}", **PARAMS)
    assert_rewrites(rp.FoldBatchNorm(), main(f"{norm('R.nn.conv2d(x, w)')}[0]", **PARAMS), expected)


def test_becomes_multiply_and_add_elsewhere():
    expected = main(f"{SCALE}; x * R.expand_dims(s, [1, 2]) + {SHIFT}", **PARAMS)
    assert_rewrites(rp.FoldBatchNorm(), main(f"{norm('x')}[0]", **PARAMS), expected)


@pytest.mark.parametrize(
    ("body", "run_time_calls"),
    [
        (f"{norm('R.nn.conv2d(x, w, strides=2) + bias')}[0]", 2),
        (f"{norm('R.nn.conv2d(x, w)', 'axis=1, scale=False, center=False')}[0]", 2),
        (f"{norm('R.nn.conv2d(x, w)', 'axis=-1')}[0]", 3),
        (f"{norm('R.nn.conv2d(x, w, padding=1) + x')}[0]", 4),
        (f"y = R.nn.conv2d(x, w); ({norm('y')}[0], y)", 3),
        (f"t = {norm('x')}; (t[0], t[1], t[2])", 2),
        (
            "y = R.nn.conv2d(R.permute_dims(x, [0, 2, 3, 1]), R.permute_dims(w, [2, 3, 1, 0]), "
            f"data_layout='NHWC', kernel_layout='HWIO'); {norm('y', 'axis=3')}[0]",
            3,
        ),
    ],
)
def test_lifting_leaves_no_work_on_the_parameters(body, run_time_calls, backend):
    before = main(body, num_input=1, **PARAMS)
    after = rp.LiftTransformParams(keep_compact=True)(apply(rp.FoldBatchNorm(), before))
    assert (
        sum(hasattr(binding.value, "op") for binding in after["main"].body.blocks[0].bindings)
        == run_time_calls
    )
    backend.check(before, after)


def test_folds_into_a_transposed_convolution(backend):
    before = main(
        f"{norm('R.nn.conv2d_transpose(x, w)')}[0]", **PARAMS | {"x": f32(1, 2, 3, 3), "w": f32(2, 4, 2, 2)}
    )
    args = random_arguments(before["main"])
    x, w, _, gamma, beta, mean, variance = map(torch.from_numpy, args)
    functional = torch.nn.functional
    expected = functional.batch_norm(
        functional.conv_transpose2d(x, w), mean, variance, gamma, beta, eps=0.125
    )
    assert_close(backend.load(apply(rp.FoldBatchNorm(), before))("main", args), expected.numpy(), 1e-5)


def test_constant_statistics_are_folded_at_once():
    body = "R.nn.batch_norm(x, c([4, 6]), c([1, 1]), c([1, 2]), c([3, 8]), 1, epsilon=1.0, training=False)[0]"
    assert_rewrites(
        rp.FoldBatchNorm(), main(body, x=f32(3, 2)), main("x * c([2, 2]) + c([-1, -3])", x=f32(3, 2))
    )


def test_half_precision_keeps_a_small_epsilon():
    statistics = "c([0.001]), c([0]), c([0]), c([0])"
    before = main(
        f"R.nn.batch_norm(x, {statistics}, 1, 1e-8, training=False)[0]", "float16", x=tensor("float16", 3, 1)
    )
    scale = apply(rp.FoldBatchNorm(), before)["main"].body.blocks[0].bindings[-2].value.args[1]
    np.testing.assert_allclose(scale.value.numpy(), [10], rtol=1e-3)


def test_training_is_left_alone():
    mod = main("R.nn.batch_norm(R.nn.conv2d(x, w), gamma, beta, mean, variance, axis=1)[0]", **PARAMS)
    assert_left_alone(rp.FoldBatchNorm(), mod, "training mode")

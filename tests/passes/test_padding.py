import pytest
import tvm

import relax_passes as rp
from targets import vulkan
from tests.passes import reference
from tests.passes.support import (
    apply,
    assert_close,
    assert_left_alone,
    assert_rewrites,
    f32,
    main,
    random_arguments,
)

IMAGE = {"x": f32("n", 2, 6, 7), "w": f32(3, 2, 3, 3)}
VOLUME = {"x": f32("n", 2, 4, 5, 6)}


def pad(data, widths, mode="constant", value=0.0, rank=4):
    """`widths` are those of the last axes."""
    return f"R.nn.pad({data}, {[0] * (2 * rank - len(widths)) + widths}, {mode!r}, float('{value}'))"


MERGES = {
    pad(pad("x", [1, 2, 0, 1], value=3), [0, 1, 2, 2], value=3): pad("x", [1, 3, 2, 3], value=3),
    pad(pad(pad("x", [1, 0], "replicate"), [2, 1], "replicate"), [1, 1, 0, 0], "replicate"): (
        pad("x", [1, 1, 3, 1], "replicate")
    ),
    pad(pad("x", [1, 2, 0, 0], "reflect"), [3, 1], "reflect"): pad("x", [1, 2, 3, 1], "reflect"),
    pad(pad("x", [1, 2], "circular"), [3, 1, 0, 0], "circular"): pad("x", [3, 1, 1, 2], "circular"),
    f"R.exp({pad('x', [], 'reflect')})": "R.exp(x)",
    pad(pad(pad("x", [1, 0]), [], "reflect"), [0, 1]): pad("x", [1, 1]),
    pad("R.exp(x)", []): "y = R.exp(x); y",
}


@pytest.mark.parametrize("form", MERGES)
def test_merges(form, backend):
    before = main(form, **IMAGE)
    backend.check(before, assert_rewrites(rp.MergeConsecutivePads(), before, main(MERGES[form], **IMAGE)))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (pad(pad("x", [1, 1], value=1), [1, 1, 0, 0]), "the values 1 and 0 differ"),
        (pad(pad("x", [1, 1], "reflect"), [1, 1, 0, 0]), "the modes reflect and constant differ"),
        (pad(pad("x", [1, 0], "reflect"), [0, 1], "reflect"), "on one axis"),
        (pad(pad("x", [1, 1], "circular"), [1, 1], "circular"), "on one axis"),
        (pad(pad("x", [-1, 0]), [1, 0]), "a negative width crops"),
        (pad(pad("x", [2, 0], "replicate"), [-1, 0], "replicate"), "a negative width crops"),
        (f"y = {pad('x', [1, 1])}; ({pad('y', [1, 1])}, y)", "pad's result is also an output"),
    ],
)
def test_does_not_merge(body, reason):
    assert_left_alone(rp.MergeConsecutivePads(), main(body, **IMAGE), reason)


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
@pytest.mark.parametrize("widths", [[2, 2, 2, 2, 2, 2], [1, 0, 2, 3, 0, 1]])
def test_splits_a_pad_over_three_axes(mode, widths, backend):
    before = main(pad("x", widths, mode, rank=5), **VOLUME)
    expected = main(pad(pad("x", widths[:4] + [0, 0], mode, rank=5), widths[4:], mode, rank=5), **VOLUME)
    backend.check(before, assert_rewrites(rp.SplitNonConstantPads(), before, expected))


@pytest.mark.parametrize(("max_dims", "count"), [(1, 5), (2, 3), (3, 2), (5, 1)])
def test_splits_at_any_rank(max_dims, count, our_backend):
    before = main(pad("x", [1, 0, 0, 0, 0, 2, -1, 1, 3, 3, 1, 1], "reflect", rank=6), x=f32(2, 1, 2, 3, 1, 2))
    after = apply(rp.SplitNonConstantPads(max_dims), before)
    assert after.script().count("nn.pad") == count
    our_backend.check(before, after)


def test_constant_pads_and_small_ones_stay_whole():
    assert_left_alone(rp.SplitNonConstantPads(), main(pad("x", [1] * 6, rank=5), **VOLUME))
    assert_left_alone(rp.SplitNonConstantPads(), main(pad("x", [1] * 4, "reflect", rank=5), **VOLUME))


def test_optimize_merges_and_then_splits():
    before = main(
        pad(pad("x", [1, 1, 0, 0, 0, 0], "replicate", rank=5), [1] * 6, "replicate", rank=5), **VOLUME
    )
    expected = pad(pad("x", [2, 2, 1, 1, 0, 0], "replicate", rank=5), [1, 1], "replicate", rank=5)
    assert_rewrites(rp.optimize(), before, main(expected, **VOLUME))


FOLDS = {
    f"R.nn.conv2d({pad('x', [1, 2, 3, 0])}, w, 2, padding=1)": "R.nn.conv2d(x, w, 2, padding=[2, 4, 3, 1])",
    f"y = {pad('x', [1, 1])}; (R.nn.conv2d(y, w), y)": (
        f"y = {pad('x', [1, 1])}; (R.nn.conv2d(x, w, padding=[0, 1, 0, 1]), y)"
    ),
    f"R.nn.conv2d({pad('x', [1, 2, 3, 4, 0, 0])}, R.full([1, 7, 1, 1], c(1)), data_layout='NHWC')": (
        "R.nn.conv2d(x, R.full([1, 7, 1, 1], c(1)), padding=[1, 3, 2, 4], data_layout='NHWC')"
    ),
    f"R.nn.avg_pool2d({pad('x', [1, 0, 1, 2])}, 3, 2)": (
        "R.nn.avg_pool2d(x, 3, 2, padding=[1, 1, 0, 2], count_include_pad=True)"
    ),
    f"R.nn.max_pool2d({pad('x', [1, 1, 0, 1], value='-inf')}, 3)": (
        "R.nn.max_pool2d(x, 3, padding=[1, 0, 1, 1])"
    ),
    f"R.nn.max_pool2d({pad('R.nn.relu(x)', [1, 1, 1, 1])}, 3, 2)": (
        "R.nn.max_pool2d(R.nn.relu(x), 3, 2, padding=1)"
    ),
}


@pytest.mark.parametrize("form", FOLDS)
def test_folds(form, backend):
    before = main(form, **IMAGE)
    backend.check(before, assert_rewrites(rp.FoldPads(), before, main(FOLDS[form], **IMAGE)))


@pytest.mark.parametrize("rank", [1, 3])
def test_folds_into_other_ranks(rank, backend):
    params = {"x": f32(1, 2, *[4] * rank), "w": f32(2, 2, *[2] * rank)}
    before = main(f"R.nn.conv{rank}d({pad('x', [1, 2], rank=rank + 2)}, w)", **params)
    padding = [0] * (rank - 1) + [1] + [0] * (rank - 1) + [2]
    expected = main(f"R.nn.conv{rank}d(x, w, padding={padding})", **params)
    backend.check(before, assert_rewrites(rp.FoldPads(), before, expected))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (f"R.nn.conv2d({pad('x', [1, 1], value=1)}, w)", "the pad's value is 1, not 0"),
        (f"R.nn.conv2d({pad('x', [1, 1], 'reflect')}, w)", None),
        (f"R.nn.conv2d({pad('x', [1, -1])}, w)", "a negative width crops"),
        (f"R.nn.conv2d({pad('x', [1] + [0] * 7)}, w)", "not on the spatial axes"),
        (f"R.nn.max_pool2d({pad('x', [1, 1])}, 3)", "could be the maximum"),
        (f"R.nn.max_pool2d({pad('R.nn.relu(x)', [2, 2])}, 2)", "nothing but padding"),
        (f"R.nn.avg_pool2d({pad('x', [1, 1])}, 3, padding=1)", "not its own padding"),
        (f"R.nn.avg_pool2d({pad('x', [1, 1])}, 2, 2, ceil_mode=True)", "ceil_mode"),
    ],
)
def test_does_not_fold(body, reason):
    assert_left_alone(rp.FoldPads(), main(body, **IMAGE), reason)


@pytest.mark.parametrize("make_pass", [rp.MergeConsecutivePads, rp.SplitNonConstantPads, rp.optimize])
def test_an_unknown_mode_is_an_error(make_pass):
    with pytest.raises(rp.Error, match="unknown mode 'edge'.*replicate"):
        make_pass()(main(pad("x", [1, 1], "edge"), **IMAGE))


def test_max_dims_must_be_positive():
    with pytest.raises(rp.Error, match="at least 1"):
        rp.SplitNonConstantPads(0)


@pytest.mark.device
@pytest.mark.parametrize("consumer", ["{}", "R.exp({})", "R.nn.conv3d({}, R.full([2, 2, 2, 2, 2], c(1)))"])
def test_a_split_pad_costs_no_more_dispatches(consumer):
    mod = main(consumer.format(pad("x", [1, 2, 0, 1, 2, 1], "replicate", rank=5)), x=f32(1, 2, 4, 5, 6))
    x = random_arguments(mod["main"])[0]
    with tvm.transform.PassContext(disabled_pass=["SplitNonConstantPads"]):
        whole = vulkan.compile(mod)
    split = vulkan.compile(mod)
    assert_close(split(x), reference.evaluate(mod, "main", [x]), 1e-5)
    assert len(split._dispatch_times({"x": x})) <= len(whole._dispatch_times({"x": x}))

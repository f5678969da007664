import numpy as np
import pytest
import torch
from tvm import relax

import relax_passes as rp
from relax_passes.legalize import LegalizeOps
from targets import cpu
from tests.passes import reference
from tests.passes.reference import NUMPY_PAD_MODES
from tests.passes.support import assert_close, f32, main, tensor
from tests.vulkan.graphs import make_module

WIDTHS = [(0, 1, 2, 0), (1, 1, 3, 3), (5, 2, 4, 9)]


def pads(mode, all_widths):
    return f"({', '.join(f'R.nn.pad(x, {list(widths)}, {mode!r})' for widths in all_widths)},)"


@pytest.mark.parametrize("mode", NUMPY_PAD_MODES)
@pytest.mark.parametrize(
    ("declared", "shapes"), [(f32(1, 4), [(1, 4)]), (f32("n", "m"), [(1, 1), (2, 3), (7, 12)])]
)
def test_pads_equal_numpy_on_short_axes_too(mode, declared, shapes, our_backend):
    call = our_backend.load(main(pads(mode, WIDTHS), x=declared))
    for shape in shapes:
        x = np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)
        for result, widths in zip(call("main", [x]), WIDTHS, strict=True):
            np.testing.assert_array_equal(
                result, np.pad(x, np.reshape(widths, (2, 2)), NUMPY_PAD_MODES[mode])
            )


@pytest.mark.parametrize("mode", NUMPY_PAD_MODES)
def test_negative_widths_follow_pytorch(mode, our_backend):
    pairs = [(-1, -2), (-2, 3), (2, -1), (-3, 3), (3, -3)]
    x = np.arange(1, 13, dtype=np.float32).reshape(1, 2, 6)
    results = our_backend.load(main(pads(mode, [(0, 0, 0, 0, *pair) for pair in pairs]), x=f32(1, 2, 6)))(
        "main", [x]
    )
    for result, pair in zip(results, pairs, strict=True):
        np.testing.assert_array_equal(result, torch.nn.functional.pad(torch.from_numpy(x), pair, mode))


@pytest.mark.parametrize(("dtype", "value"), [("int32", -7), ("uint8", 200), ("bool", 1)])
def test_constant_pads_of_other_dtypes(dtype, value, our_backend):
    our_backend.check(
        main(f"R.nn.pad(x, [1, 2], 'constant', {value})", x=tensor(dtype, 3)), args=[np.zeros(3, dtype)]
    )


def test_a_pad_with_an_unknown_mode_is_an_error(our_backend):
    with pytest.raises(rp.Error, match="unknown mode 'edge'"):
        our_backend.load(main("R.nn.pad(x, [1, 1], 'edge')", x=f32(3)))


def test_an_empty_axis_cannot_be_reflected():
    with pytest.raises(rp.Error, match="cannot pad axis 0, of size 0"):
        LegalizeOps()(main("R.nn.pad(x, [1, 1], 'reflect')", x=f32(0)))


def test_prelu_with_a_symbolic_channel_count(our_backend):
    our_backend.check(
        main("(R.nn.prelu(x, a, 1), R.nn.prelu(x, b, -1))", x=f32(2, "n"), a=f32("n"), b=f32(1))
    )


def test_softplus_is_accurate_at_both_ends(our_backend):
    x = np.float32([-60, -17, -4.7, -4.5, 0, 19, 100, 1e30])
    result = our_backend.load(main("R.nn.softplus(x, 1.0, 1e35)", x=f32(8)))("main", [x])
    np.testing.assert_allclose(result, np.logaddexp(0, x.astype(float)), rtol=2e-5)


def test_half_precision_does_not_overflow():
    body = "(R.nn.softplus(x / c(60)), R.nn.layer_norm(x, g, g, -1), R.nn.rms_norm(x, g))"
    mod = main(body, "float16", x=tensor("float16", 1, 4), g=tensor("float16", 4))
    args = [np.float16([[900, -900, 300, 1000]]), np.ones(4, np.float16)]
    assert_close(cpu.run(mod, "main", args), reference.evaluate(mod, "main", args), 2e-3)


def test_layer_norm_far_from_zero(our_backend):
    args = [np.float32([[1000, 1001, 1002, 1003.5]]), np.ones(4, np.float32)]
    our_backend.check(main("R.nn.layer_norm(x, g, g, -1)", x=f32(1, 4), g=f32(4)), args=args, tolerance=1e-4)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_integer_division_has_a_result_for_every_divisor(dtype, our_backend):
    a = np.array([7, 0, np.iinfo(dtype).min, -7, 9]).astype(dtype)
    b = np.array([0, 0, -1, -1, 2]).astype(dtype)
    names = ("divide", "floor_divide", "mod", "floor_mod")
    body = f"({', '.join(f'R.{name}(a, {divisor})' for divisor in ('b', 'c(0)') for name in names)})"
    call = our_backend.load(main(body, dtype, a=tensor(dtype, 5), b=tensor(dtype, 5)))
    with np.errstate(all="ignore"):
        expected = [result for by in (b, 0) for result in (a // by, a // by, a % by, a % by)]
    np.testing.assert_array_equal(call("main", [a, b]), expected)


def test_extremes_of_bools(our_backend):
    x = np.array([[0, 0], [0, 1], [1, 1]], bool)
    results = our_backend.load(main("(R.max(x, 1), R.min(x, 1))", x=tensor("bool", 3, 2)))("main", [x])
    np.testing.assert_array_equal(results, [x.any(1), x.all(1)], strict=True)


def test_filling_with_an_infinity(our_backend):
    mod = make_module(lambda x: relax.op.full_like(x, relax.const(-np.inf, "float32")), [(["n"], "float32")])
    np.testing.assert_array_equal(our_backend.load(mod)("main", [np.ones(3, np.float32)]), [-np.inf] * 3)


def test_kept_operators_stay():
    mod = main("R.exp(R.nn.pad(R.abs(x), [1, 1]))", x=f32(3))
    text = LegalizeOps(lambda call: call.op.name in ("relax.nn.pad", "relax.exp"))(mod)["main"].script()
    assert "R.nn.pad(" in text and "R.exp(" in text and "R.abs(" not in text

"""Faults of the code that TVM builds with LLVM."""

import numpy as np
import pytest
import tvm
from tvm import te, tirx
from tvm.relax import op

from tests.tvm_faults.support import assert_wrong, run_relax, run_scalars, run_tir, size

BOOLS = np.array([False, True])


@pytest.mark.parametrize("name", ["equal", "not_equal", "add", "multiply"])
def test_bools_are_taken_for_floats(name):
    """Once fixed, delete `_bools_as_integers`, and the conversion of bools in `_scatter`."""
    with pytest.raises(tvm.error.InternalError, match="FCmp|kDLFloat"):
        run_relax(getattr(op, name), BOOLS, BOOLS)


@pytest.mark.parametrize("name", ["less", "less_equal", "greater", "greater_equal", "maximum", "minimum"])
def test_bools_cannot_be_ordered(name):
    """Once fixed, delete the lowering `ordering`, and `ON_BOOLS`."""
    with pytest.raises(tvm.error.InternalError, match="kDLFloat"):
        run_relax(getattr(op, name), BOOLS, BOOLS)


@pytest.mark.parametrize(
    ("function", "reference"), [(tirx.max, np.maximum), (tirx.min, np.minimum)], ids=["max", "min"]
)
def test_an_extreme_drops_a_nan(function, reference):
    """Once fixed, delete `_extreme_with_nan`."""
    a, b = np.float32([np.nan, 1]), np.float32([1, np.nan])
    assert_wrong(run_scalars(function, a, b), reference(a, b))


def test_fmod_is_missing():
    """Once fixed, delete the case of `fmod` in `_buildable_function`."""
    with pytest.raises(tvm.error.InternalError, match="unknown intrinsic.*tirx.fmod"):
        run_scalars(tirx.fmod, np.float32([7]), np.float32([4]))


@pytest.mark.parametrize("name", ["asin", "acos", "atan", "sinh", "cosh", "asinh", "erf", "log1p"])
def test_a_function_is_missing_for_float16(name):
    """Once all are fixed, delete the case of float16 in `_buildable_function`."""
    with pytest.raises(tvm.error.InternalError, match=f"unknown intrinsic.*tirx.{name}"):
        run_scalars(getattr(tirx, name), np.float16([0.5]))


def test_an_empty_sum_leaves_its_result_unset():
    """Once fixed, delete `hoist_initial_values`."""
    terms = te.placeholder([size("n")])
    axis = te.reduce_axis((0, terms.shape[0]))
    total = te.compute([1], lambda _: te.sum(terms[axis], axis))
    assert_wrong(run_tir(te.create_prim_func([terms, total]), np.float32([]), np.float32([7])), [0])

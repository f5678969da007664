"""Faults of TVM's passes on TIR."""

import ml_dtypes
import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm import relax, s_tir, te, tirx
from tvm.relax import op

from tests.tvm_faults.support import (
    apply_pass,
    assert_wrong,
    find_all,
    parse,
    run_relax,
    run_scalars,
    run_tir,
)

SPECIAL_VALUES = np.float32([np.nan, np.inf])

REVERSAL_BETWEEN_TEMPORARIES = """
@T.prim_func(s_tir=True)
def main(x: T.Buffer((1024,), "float32"), y: T.Buffer((1024,), "float32")):
    first = T.alloc_buffer((1024,), "float32")
    first_view = T.decl_buffer((1024,), "float32", data=first.data)
    second = T.alloc_buffer((1024,), "float32")
    second_view = T.decl_buffer((1024,), "float32", data=second.data)
    for i in range(1024):
        first{suffix}[i] = x[i]
    for i in range(1024):
        second{suffix}[i] = first{suffix}[1023 - i]
    for i in range(1024):
        y[i] = second{suffix}[i]
"""

PADDED_TRANSPOSE = """
@T.prim_func(s_tir=True)
def main(x: T.Buffer((8, 8), "float32"), y: T.Buffer((8, 8), "float32")):
    for thread in T.thread_binding(8, thread="threadIdx.x"):
        tile = T.alloc_buffer((8, 9), "float32", scope="shared")
        for i in range(8):
            tile[thread, i] = x[thread, i]
        for i in range(8):
            y[thread, i] = tile[i, thread]
"""

TEMPORARY_BETWEEN_KERNELS = """
@T.prim_func(s_tir=True)
def main(y: T.Buffer((T.int64(64),), "float32"), blocks: T.int64):
    temporary = T.alloc_buffer((T.int64(64),), "float32")
    with T.launch_thread("blockIdx.x", blocks) as writer:
        temporary[writer] = y[writer]
    with T.launch_thread("blockIdx.x", blocks) as reader:
        y[reader] = temporary[reader]
"""

NAMED_BFLOAT16 = """
@T.prim_func(s_tir=True)
def main(x: T.Buffer((2,), "bfloat16"), y: T.Buffer((2,), "float32")):
    for i in range(2):
        value: T.let[T.float32] = T.Cast("float32", x[i])
        y[i] = value * value
"""

NAMED_FRACTION = """
@T.prim_func(s_tir=True)
def main(handle: T.handle):
    n = T.int64()
    y = T.match_buffer(handle, (n,), "float32")
    for i in range(n):
        fraction: T.let[T.float32] = T.Cast("float32", i) / T.Cast("float32", n)
        y[i] = fraction * fraction
"""


def test_the_division_of_a_shifted_index_is_simplified_wrongly():
    """Once fixed, delete `shield` in `shield_shifted_divisions`, and the emitter's case for "never"."""
    source = te.placeholder([3])
    result = te.compute([8], lambda i: source[(i % 4 + 1) // 2])
    x = np.float32([1, 2, 3])
    actual = run_tir(te.create_prim_func([source, result]), x, np.zeros(8, np.float32))
    assert_wrong(actual, x[(np.arange(8) % 4 + 1) // 2])


def test_a_named_float_of_an_index_and_a_symbolic_size_cannot_be_bounded():
    """Once fixed, delete `hide_index` in `shield_shifted_divisions`, and the first `abs` in `_Filter.tap`."""
    func = parse(NAMED_FRACTION)
    with pytest.raises(ValueError, match="IntImm supports only int"):
        run_tir(func, np.zeros(2, np.float32))


@pytest.mark.parametrize(
    ("function", "right"),
    [
        (lambda x: x - x, [np.nan, np.nan]),
        (lambda x: x.equal(x), [False, True]),
        (lambda x: x * 0.0, [np.nan] * 2),
    ],
    ids=["x - x", "x == x", "x * 0"],
)
def test_floats_are_folded_as_if_there_were_no_nan(function, right):
    """Once all three are fixed, `GroupKernel` need not wrap operands in `opaque`."""
    assert_wrong(run_scalars(function, SPECIAL_VALUES), right)


def test_a_product_with_a_literal_zero_is_folded():
    """Once this and the next are fixed, delete `_hide_zeros`."""
    assert_wrong(run_relax(lambda x: op.multiply(x, relax.const(0.0)), SPECIAL_VALUES), [np.nan, np.nan])


def test_a_float_cannot_be_divided_by_a_literal_zero():
    """Once this and the previous are fixed, delete `_hide_zeros`."""
    with pytest.raises(RuntimeError, match="Divide by zero"):
        run_relax(lambda x: op.divide(x, relax.const(0.0)), SPECIAL_VALUES)


def test_a_negated_comparison_is_turned_around_as_if_there_were_no_nan():
    """Once fixed, `is_below` can give a bool."""
    a, b = np.float32([np.nan]), np.float32([1])
    assert_wrong(run_scalars(lambda a, b: tirx.Not(a < b), a, b), ~(a < b))


def test_a_temporary_is_overwritten_in_place_if_it_is_read_through_a_view():
    """Once fixed, delete `_keeping_scratch`."""
    x = np.arange(1024, dtype=np.float32)
    direct, through_views = (
        run_tir(parse(REVERSAL_BETWEEN_TEMPORARIES.format(suffix=suffix)), x, np.zeros_like(x))
        for suffix in ("", "_view")
    )
    np.testing.assert_array_equal(direct, x[::-1])
    assert_wrong(through_views, x[::-1])


def test_compaction_trims_the_padding_off_shared_rows():
    """Once fixed, `shared_memory` need not hide its array behind a view."""
    func = apply_pass(s_tir.transform.CompactBufferAllocation(), parse(PADDED_TRANSPOSE))
    [allocation] = find_all(func.body, tirx.AllocBuffer)
    assert [int(extent) for extent in allocation.buffer.shape] == [8, 8]


def test_compaction_after_narrowing_sizes_a_temporary_by_an_undefined_variable():
    """Once fixed, `scratch` can give its buffer without a view."""
    func = apply_pass(tirx.transform.ForceNarrowIndexToInt32(), parse(TEMPORARY_BETWEEN_KERNELS))
    func = apply_pass(s_tir.transform.CompactBufferAllocation(), func)
    [allocation] = find_all(func.body, tirx.AllocBuffer)
    [length] = allocation.buffer.shape
    assert set(tirx.analysis.undefined_vars(length)) - set(func.params)


def test_a_named_bfloat16_is_read_as_an_integer():
    """Once fixed, delete `UnnameBfloat16`."""
    x = np.array([1.5, 2], ml_dtypes.bfloat16)
    assert_wrong(run_tir(parse(NAMED_BFLOAT16), x, np.zeros(2, np.float32)), x.astype(np.float32) ** 2)


def test_narrowing_indices_leaves_a_free_variable():
    """Once fixed, `_first_of_equals` can use a `StructuralKey`."""

    def kernel():
        n = tirx.Var("n", "int64")
        y, block = tirx.decl_buffer([n], "float32"), tirx.Var("block", "int64")
        axis = tirx.IterVar(tvm.ir.Range(n * 0, n), block, tirx.IterVar.ThreadIndex, "blockIdx.x")
        body = tirx.AttrStmt(axis, "thread_extent", n, tirx.BufferStore(y, tirx.const(1.0), [block]))
        return tvm.IRModule({"main": tirx.PrimFunc([y], body)})

    narrow = tirx.transform.ForceNarrowIndexToInt32()
    assert tvm_ffi.structural_equal(kernel(), kernel())
    assert not tvm_ffi.structural_equal(narrow(kernel()), narrow(kernel()))

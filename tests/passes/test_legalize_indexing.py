"""In TVM's virtual machine, a read at an index out of range wraps around, and such a write is dropped."""

import numpy as np
import pytest
import torch
from tvm import relax
from tvm.relax import op

from tests.vulkan.graphs import make_module

FAR = 200_000_002
DATA = np.arange(1, 16, dtype=np.float32).reshape(5, 3)
ROWS = np.int64([3, FAR, -1, -FAR, 0])
COLUMNS = np.int64([2, 0, 1, 1, 2])
UPDATES = -DATA[::-1].copy()


def const(array):
    return relax.const(array, str(array.dtype))


def column(rows):
    return op.expand_dims(rows, 1)


def everywhere(rows):
    return op.repeat(column(rows), 3, 1)


def written(rows, *columns, values=UPDATES, combine=lambda _old, new: new):
    result = DATA.copy()
    for row, *others, value in zip(rows, *columns, values, strict=True):
        if -5 <= row < 5:
            result[(row, *others)] = combine(result[(row, *others)], value)
    return result


def losses(rows):
    targets = torch.tensor(np.where(rows == -1, -1, rows % 3))
    return torch.nn.functional.nll_loss(
        torch.tensor(DATA), targets, reduction="none", ignore_index=-1
    ).numpy()


CASES = {
    "take": (lambda x, i: op.take(x, i, 0), DATA[ROWS % 5]),
    "gather_elements": (lambda x, i: op.gather_elements(x, everywhere(i), 0), DATA[ROWS % 5]),
    "gather_nd": (lambda x, i: op.gather_nd(x, column(i)), DATA[ROWS % 5]),
    "gather_nd by batch": (lambda x, i: op.gather_nd(x, column(i), 1), DATA[range(5), ROWS % 3]),
    "index_tensor": (
        lambda x, i: op.index_tensor(x, [column(i), const(COLUMNS)]),
        DATA[ROWS[:, None] % 5, COLUMNS],
    ),
    "scatter_elements": (
        lambda x, i: op.scatter_elements(x, everywhere(i), const(UPDATES), 0),
        written(ROWS),
    ),
    "scatter_nd": (
        lambda x, i: op.scatter_nd(x, column(i), const(UPDATES), "mul"),
        written(ROWS, combine=np.multiply),
    ),
    "scatter_mean": (
        lambda x, i: op.scatter_nd(x, column(i), const(UPDATES), "mean"),
        written(ROWS, combine=lambda old, new: (old + new) / 2),
    ),
    "index_put": (
        lambda x, i: op.index_put(x, (i, const(COLUMNS)), const(UPDATES[:, 0].copy()), accumulate=True),
        written(ROWS, COLUMNS, values=UPDATES[:, 0], combine=np.add),
    ),
    "nll_loss": (lambda x, i: op.nn.nll_loss(x, i, reduction="none", ignore_index=-1), losses(ROWS)),
}
each_case = pytest.mark.parametrize(("function", "expected"), CASES.values(), ids=CASES)


@each_case
def test_indices_from_an_input(function, expected, our_backend):
    module = make_module(function, [((5, 3), "float32"), ((5,), "int64")])
    np.testing.assert_array_equal(our_backend.load(module)("main", [DATA, ROWS]), expected)


@each_case
def test_constant_indices_are_safe_to_fold(function, expected, our_backend):
    module = make_module(lambda one: op.multiply(function(const(DATA), const(ROWS)), one), [((), "float32")])
    np.testing.assert_array_equal(our_backend.load(module)("main", [np.ones((), np.float32)]), expected)


@pytest.mark.parametrize(
    "index", [relax.prim_value(FAR), relax.const(FAR, "int64")], ids=["scalar", "tensor"]
)
def test_one_literal_index_into_a_symbolic_axis(index, our_backend):
    module = make_module(lambda x: op.take(x, index, 0), [(("n", 3), "float32")])
    np.testing.assert_array_equal(our_backend.load(module)("main", [DATA]), DATA[FAR % 5])


def test_taking_nothing_from_nothing(our_backend):
    module = make_module(lambda x, i: op.take(x, i, 0), [((0, 3), "float32"), (("k",), "int64")])
    assert our_backend.load(module)("main", [DATA[:0], ROWS[:0]]).shape == (0, 3)

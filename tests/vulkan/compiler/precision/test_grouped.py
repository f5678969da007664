"""Weight-only int8 and int4."""

import numpy as np
import pytest
import torch
from tvm import relax
from tvm.relax import op

from relax_passes.operators.grouped_weights import Grouping, dequantize_groups
from tests.vulkan.graphs import (
    assert_matches,
    compile_graph,
    device_for,
    each_device_class,
    random,
)

pytestmark = pytest.mark.device


def plainly_rounded(weight, bits, size):
    """In groups along the first axis, each between its own extremes."""
    parts = []
    for group in np.split(weight, range(size, len(weight), size)):
        step = np.ptp(group, 0) / (2**bits - 1)
        parts.append(np.round((group - group.min(0)) / step) * step + group.min(0))
    return np.concatenate(parts)


def stored_bits(model, *weights):
    return 8 * sum(array.nbytes for array in model._weights.values()) / sum(w.size for w in weights)


@each_device_class
@pytest.mark.parametrize(("precision", "bits", "size"), [("int8", 8, 64), ("int4", 4, 32)])
def test_gemm_and_gemv_see_one_weight_that_beats_plain_rounding(device_class, precision, bits, size):
    weight, identity, row = random(150, 37) / 50, np.eye(150, dtype=np.float32), random(1, 150)

    def function(identity, row, w):
        return relax.Tuple([op.matmul(identity, w), op.matmul(row, w)])

    model = compile_graph(function, [identity, row], [weight], device_for(device_class), precision=precision)
    seen, product = model(identity, row)
    assert_matches(product, row @ seen)
    error, plain = (np.linalg.norm(other - weight) for other in (seen, plainly_rounded(weight, bits, size)))
    assert 0.8 * plain < error < plain
    assert len(model._weights) == 2 and len(model._plan.sources) == 2


@pytest.mark.one_driver
def test_a_tied_table_is_stored_once_in_eight_bits():
    table, ids = random(8192, 128) / 10, np.array([0, 8191, 77])

    def function(ids, table):
        return op.matmul(op.take(table, ids, 0), op.permute_dims(table))

    model = compile_graph(function, [ids], [table], precision="int4")
    assert stored_bits(model, table) == 8.5
    assert_matches(model(ids), table[ids] @ table.T, 1e-2)


@pytest.mark.one_driver
def test_convolutions_and_groups_of_equal_weights():
    x, weight = random(1, 32, 5, 5), random(32, 32, 3, 3)
    weight[3], weight[4] = 0, 0.25
    model = compile_graph(op.nn.conv2d, [x], [weight], precision="int4")
    expected = torch.conv2d(torch.from_numpy(x), torch.from_numpy(weight)).numpy()
    assert stored_bits(model, weight) == 5
    assert_matches(model(x), expected, 0.15)
    assert_matches(model(x)[:, 3:5], expected[:, 3:5])


def test_a_weight_that_comes_in_groups_stays_compact_and_exact():
    rng, grouping = np.random.default_rng(0), Grouping(axis=1, bits=4, size=16)
    x, codes, affine = random(3, 64), rng.integers(0, 16, (32, 64), np.uint8), random(32, 4, 2)

    def function(x, codes, affine):
        return op.matmul(
            x, op.permute_dims(dequantize_groups(relax.BlockBuilder.current(), codes, affine, grouping))
        )

    model = compile_graph(function, [x], [codes, affine])
    scale, offset = np.moveaxis(affine.repeat(16, 1), -1, 0)
    assert_matches(model(x), x @ (codes * scale + offset).T)
    assert stored_bits(model, codes) == 4 + 64 / 16

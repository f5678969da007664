from dataclasses import replace

import numpy as np
import pytest
import torch
from tvm import relax
from tvm.relax import op

from targets import vulkan
from targets.vulkan.compiler.weights import large_weights
from tests.vulkan.graphs import assert_matches, compile_graph, random

pytestmark = pytest.mark.device
LIMIT = 40_000


def compile_small(function, inputs, weights):
    model = compile_graph(
        function, inputs, weights, replace(vulkan.devices()[0], max_storage_buffer_bytes=LIMIT)
    )
    assert max(weight.nbytes for weight in model._weights.values()) <= LIMIT < max(w.nbytes for w in weights)
    return model


def test_a_table_and_the_matmul_that_is_tied_to_it():
    table, ids = random(1001, 24), np.array([[0, 383, 384, 1000], [-1, 767, 768, 5]])

    def function(ids, table):
        rows = op.take(table, ids, 0, mode="wrap")
        return relax.Tuple([rows, op.matmul(rows, op.permute_dims(table))])

    rows, logits = compile_small(function, [ids], [table])(ids)
    np.testing.assert_array_equal(rows, table[ids])
    assert_matches(logits, table[ids] @ table.T)


@pytest.mark.one_driver
def test_a_convolution_and_any_other_reader():
    x, weight, other = random(1, 20, 4, 4), random(70, 20, 3, 3), random(3, 4001)
    model = compile_small(
        lambda x, w, v: relax.Tuple([op.nn.conv2d(x, w), op.sum(op.multiply(v, op.max(x)), 0)]),
        [x],
        [weight, other],
    )
    convolved, sums = model(x)
    assert_matches(convolved, torch.conv2d(torch.from_numpy(x), torch.from_numpy(weight)))
    assert_matches(sums, other.sum(0) * x.max())


@pytest.mark.one_driver
def test_a_weight_that_fits_a_binding_is_cut_where_indices_would_not_reach(monkeypatch):
    monkeypatch.setattr(large_weights, "MAX_ELEMENTS", 10_000)
    table, ids = random(1001, 24), np.array([0, 500, 1000])
    model = compile_graph(lambda ids, table: op.take(table, ids, 0), [ids], [table])
    assert max(weight.size for weight in model._weights.values()) <= 10_000
    np.testing.assert_array_equal(model(ids), table[ids])

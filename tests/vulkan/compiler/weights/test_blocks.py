"""GGUF's blocks keep their size and their values on the device."""

from dataclasses import replace

import gguf
import numpy as np
import pytest
from tvm import relax
from tvm.relax import op

from relax_passes.operators.gguf import LINEAR_FORMATS
from relax_passes.operators.grouped_matmul import routed_matmul
from relax_passes.operators.grouped_weights import dequantize_blocks
from targets import vulkan
from targets.vulkan.device.info import DeviceClass
from tests.vulkan.compiler.weights.blocks import random_blocks
from tests.vulkan.graphs import assert_matches, compile_graph, device_as, random

pytestmark = [pytest.mark.device, pytest.mark.one_driver]
_ALL = [
    (name, device_class, precision)
    for name in LINEAR_FORMATS
    for device_class, precision in [("cpu", "fp32"), ("desktop", "fp32"), ("desktop", "fp16")]
]
# Each format once, and each of the three ways with several.
_QUICK = [_ALL[3 * i + i % 3] for i in range(len(LINEAR_FORMATS))]


def blocks_and_values(name, *shape):
    kind = gguf.GGMLQuantizationType[name.upper()]
    blocks = random_blocks(kind, shape)
    return blocks, gguf.dequantize(blocks, kind).astype(np.float64)


def decoded(blocks, name):
    builder = relax.BlockBuilder.current()
    return builder.emit(dequantize_blocks(builder, blocks, name))


def stored_bytes(model):
    return sum(array.nbytes for array in model._weights.values())


@pytest.mark.parametrize(
    ("name", "device_class", "precision"),
    [case if case in _QUICK else pytest.param(*case, marks=pytest.mark.slow) for case in _ALL],
)
def test_a_gemm_a_gemv_and_a_lookup_share_one_copy_of_the_files_size(name, device_class, precision):
    blocks, weight = blocks_and_values(name, 64, 512)
    rows, row, numbers = random(37, 512), random(1, 512), np.array([63, 0, 17])

    def function(rows, row, numbers, blocks):
        matrix = decoded(blocks, name)
        return relax.Tuple([op.linear(rows, matrix), op.linear(row, matrix), op.take(matrix, numbers, 0)])

    device = device_as(DeviceClass(device_class))
    model = compile_graph(function, [rows, row, numbers], [blocks], device, precision=precision)
    assert stored_bytes(model) == blocks.nbytes
    *products, taken = model(rows, row, numbers)
    for actual, given in zip(products, (rows, row), strict=True):
        assert_matches(actual, given @ weight.T, 1e-5 if precision == "fp32" else 2e-3)
    np.testing.assert_allclose(taken, weight[numbers], rtol=0 if precision == "fp32" else 1e-3)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_table_beyond_one_binding_is_cut_between_its_rows(precision):
    blocks, table = blocks_and_values("q6_k", 1024, 256)
    numbers = np.array([1023, 0, 500])

    def function(numbers, blocks):
        matrix = decoded(blocks, "q6_k")
        return op.linear(op.take(matrix, numbers, 0), matrix)

    device = replace(vulkan.devices()[0], max_storage_buffer_bytes=1 << 17)
    model = compile_graph(function, [numbers], [blocks], device, precision=precision)
    assert stored_bytes(model) == blocks.nbytes
    assert max(array.nbytes for array in model._weights.values()) <= 1 << 17
    assert_matches(model(numbers), table[numbers] @ table.T, 1e-5 if precision == "fp32" else 2e-3)


@pytest.mark.parametrize(("device_class", "limit"), [("desktop", 1 << 27), ("cpu", 1 << 15)])
def test_experts_stay_in_blocks(device_class, limit):
    blocks, experts = blocks_and_values("q4_k", 5, 64, 256)
    rows, chosen = random(3, 1, 256), np.array([[4, 0], [1, 1], [2, 3]])

    def function(rows, chosen, blocks):
        return routed_matmul(relax.BlockBuilder.current(), rows, decoded(blocks, "q4_k"), chosen)

    device = replace(device_as(DeviceClass(device_class)), max_storage_buffer_bytes=limit)
    model = compile_graph(function, [rows, chosen], [blocks], device)
    assert stored_bytes(model) == blocks.nbytes
    assert_matches(model(rows, chosen), np.einsum("tsnk,tk->tsn", experts[chosen], rows[:, 0]))

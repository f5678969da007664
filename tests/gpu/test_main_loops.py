"""What AMD's compiler makes of large problems: no spills, dense main loops, and loads that overlap them."""

from dataclasses import replace

import numpy as np
import pytest
from tvm import relax
from tvm.relax import op

from benchmarks.radv import describe
from relax_passes.operators.gguf import LINEAR_FORMATS
from relax_passes.operators.grouped_weights import dequantize_blocks
from targets import vulkan
from targets.vulkan.compiler import driver
from targets.vulkan.compiler.importing import import_model
from targets.vulkan.plan.request import Precision
from tests.vulkan.graphs import launches, make_module

pytestmark = pytest.mark.radv


def launched(radv, function, inputs, weights, precision, dtype="float32", weight_dtype=None, **sizes):
    """The kernels that run at these sizes, on a card of 84 cores. No other kernel may spill either."""
    types = [(shape, dtype) for shape in inputs] + [(shape, weight_dtype or dtype) for shape in weights]
    arrays = [np.ones(shape, weight_dtype or dtype) for shape in weights]
    imported = import_model(make_module(function, types, len(inputs)), weights=arrays)
    plan, prepared = driver.compile_plan(
        imported, replace(radv.info, cores=84), precision=Precision(precision)
    )
    reports = [describe(radv, kernel) for kernel in plan.kernels]
    assert not any(report["spills"] or report["scratch_bytes"] for report in reports)
    kernels = [launch.kernel for launch in launches(plan, prepared, radv.info, **sizes)]
    return [(plan.kernels[i], reports[i]) for i in kernels]


def assert_dense(kernels, least):
    report = max((report for _, report in kernels), key=lambda report: report["loop_density"] or 0)
    print(f"{report['loop_density']} multiply-adds an instruction")
    assert report["loop_density"] >= least
    assert report["loop_prefetched_share"] >= 0.5


@pytest.mark.parametrize(
    ("precision", "least"), [("fp16", 700), ("int4-fp16", 350), ("int8-fp16", 350), ("fp32", 52)]
)
@pytest.mark.parametrize("rows", [4096, 509])
def test_matmul(radv, rows, precision, least):
    assert_dense(launched(radv, op.matmul, [(rows, 2048)], [(2048, 2048)], precision), least)


@pytest.mark.parametrize("rows", [4096, 509])
def test_matmul_of_symbolic_rows(radv, rows):
    assert_dense(launched(radv, op.matmul, [("m", 2048)], [(2048, 2048)], "fp16", m=rows), 700)


@pytest.mark.parametrize("name", ["q4_k", "q6_k"])
def test_matmul_by_gguf_blocks(radv, name):
    def function(x, blocks):
        return op.linear(x, dequantize_blocks(relax.BlockBuilder.current(), blocks, name))

    blocks = (2048, 8 * LINEAR_FORMATS[name].bytes)
    assert_dense(launched(radv, function, [(4096, 2048)], [blocks], "fp16", weight_dtype="uint8"), 350)


def test_matmul_of_two_inputs(radv):
    assert_dense(launched(radv, op.matmul, [(509, 2048), (2048, 2048)], [], "fp32", "float16"), 700)


def test_matmul_of_bytes(radv):
    kernels = launched(
        radv, lambda x, w: op.matmul(x, w, "int32"), [(509, 2048)], [(2048, 2048)], "fp32", "int8"
    )
    assert_dense(kernels, 700)


@pytest.mark.parametrize("shape", [(8, 256, 56, 56), (1, 64, 241, 239)], ids=str)
def test_convolution(radv, shape):
    weight = (shape[1], shape[1], 3, 3)
    assert_dense(launched(radv, lambda x, w: op.nn.conv2d(x, w, padding=1), [shape], [weight], "fp16"), 450)


@pytest.mark.parametrize(("precision", "dtype"), [("fp16", "float32"), ("fp32", "float16")])
@pytest.mark.parametrize("shape", [(1, 1500, 8, 64), (1, 1500, 20, 64), (1, 2048, 32, 128)], ids=str)
def test_attention(radv, shape, precision, dtype):
    assert_dense(launched(radv, op.nn.attention, [shape] * 3, [], precision, dtype), 180)


@pytest.mark.parametrize("width", [32, 64])
def test_attention_in_float32_with_a_mask_spills_at_no_length(radv, width):
    shapes = [(2, "q", 16, width), (2, "k", 16, width), (2, "k", 16, width), (2, 1, 1, "k")]
    assert launched(radv, op.nn.attention, shapes, [], "fp32", q=512, k=512)


@pytest.mark.parametrize("precision", [precision.value for precision in Precision])
def test_gemv_loads_its_weights_16_bytes_at_a_time_and_reduces_in_subgroups(radv, precision):
    ((kernel, _),) = launched(radv, op.matmul, [(1, 2048)], [(2048, 2048)], precision)
    words = [line.split()[0] for line in radv.inspect(kernel)[1]["Assembly"].splitlines() if line.strip()]
    # Scales and offsets come in single words, at most one of them for each vector of codes.
    narrow = [word for word in words if word.startswith("buffer_load") and word != "buffer_load_b128"]
    assert set(narrow) <= {"buffer_load_b32"} and 2 * len(narrow) <= words.count("buffer_load_b128") > 0
    assert bool(narrow) == ("int" in precision) and kernel.subgroup_size == 64


@pytest.mark.parametrize("profile", ["desktop", "amd"])
def test_a_model_for_a_profile_takes_the_tensor_cores_of_the_card(radv, profile):
    module = make_module(op.matmul, [((512, 512), "float16")] * 2)
    plan = vulkan.compile(module, device=profile)._plan
    kernels = [plan.kernels[launch.kernel] for launch in launches(plan, {}, radv.info)]
    assert (16, 16, 16) in [kernel.matrix_shape for kernel in kernels]
    assert not any(describe(radv, kernel)["spills"] for kernel in kernels)

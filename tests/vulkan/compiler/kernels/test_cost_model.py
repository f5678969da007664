"""What the cost model chooses for made-up devices. Nothing runs."""

from dataclasses import replace

import pytest
from tvm import tirx
from tvm.relax import op

from targets.vulkan.compiler.kernels.scenario import SizeHints
from targets.vulkan.device.profiles import PROFILES
from targets.vulkan.plan.request import Precision
from targets.vulkan.tools.tuning.subjects import subjects_of
from tests.vulkan.graphs import make_module

CARD = replace(PROFILES["nvidia"].with_tensor_cores(*PROFILES["nvidia"].optional_mma_shapes), cores=84)


def subjects(function, shapes, device=CARD, precision="fp32", typical=None, inputs=1):
    module = make_module(function, [(shape, "float32") for shape in shapes], inputs)
    return subjects_of(module, device, Precision(precision), typical)


def default(*arguments, **options):
    return [each for each in subjects(*arguments, **options) if each.is_typical][-1].configs[0]


def test_an_expression_is_evaluated_with_a_hint_for_each_symbol():
    n, h = tirx.Var("n", "int64"), tirx.Var("h", "int64")
    assert SizeHints({"n": 8}).of(n * ((h + 1) // 2) * 7) == 8 * 64 * 7


@pytest.mark.parametrize(
    ("shape", "rows"), [(("batch", "tokens", 64), 128), (("batch", 5, 64), 5), (("rows", 64), 128)], ids=str
)
def test_without_a_hint_a_leading_size_is_a_batch_of_one(shape, rows):
    (subject,) = (each for each in subjects(op.matmul, [shape, (64, 64)]) if each.is_typical)
    assert subject.scenario.hints.of(subject.kernel.anchor.gemm_shape.m) == rows


@pytest.mark.parametrize("rows", [1, 32, 4096])
def test_a_hint_gives_the_tile_of_that_fixed_size(rows):
    hinted = default(op.matmul, [("m", 1024), (1024, 1024)], precision="fp16", typical={"m": rows})
    assert hinted == default(op.matmul, [(rows, 1024), (1024, 1024)], precision="fp16")


def test_more_cores_get_more_workgroups():
    def workgroups(cores):
        config = default(op.matmul, [(128, 1536), (1536, 384)], replace(CARD, cores=cores), "fp16")
        return -(-128 // config.block_m) * -(-384 // config.block_n) * config.split_k

    assert 4 <= workgroups(4) < 132 <= workgroups(132)


@pytest.mark.parametrize(("side", "family"), [(112, "winograd"), (7, "convolution")])
def test_winograd_is_taken_where_its_larger_weights_are_used_often_enough(side, family):
    (subject,) = subjects(
        lambda x, w: op.nn.conv2d(x, w, padding=1), [(1, 256, side, side), (256, 256, 3, 3)]
    )
    assert subject.kernel.anchor.family == family


def test_few_queries_split_their_keys():
    def config(queries):
        return default(op.nn.attention, [(1, queries, 32, 64), *[(1, 4096, 8, 64)] * 2], inputs=3)

    assert config(1).split_kv > 1 and config(4096).split_kv == 1


def test_phones_read_their_operands_directly():
    assert default(op.matmul, [(512, 512), (512, 512)], PROFILES["mali"]).stages == 0

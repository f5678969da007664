"""All readers of a tensor see the same bits."""

import numpy as np
import pytest
import torch
from tvm import relax
from tvm.relax import op

from targets import vulkan
from tests.frontends.torch.programs import Table, export, normal
from tests.vulkan.graphs import compile_graph, make_module, random


@pytest.mark.device
@pytest.mark.one_driver
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_narrow_tensor_equals_what_was_picked_from_it(dtype):
    def keeps(y, best):
        return (y >= best).any(-1) & (y <= best).all(-1)

    cases = {
        "top_k": lambda x, w: keeps(y := x @ w, y.topk(3).values[:, :1]),
        "through_moves": lambda x: keeps(y := x.sin(), y.t().contiguous().t().sort().values[:, -1:]),
        "through_a_cast": lambda x: keeps(y := x.tanh(), y.float().amax(-1, True)),
        "as_an_output": lambda x: (y := x.exp(), y * 1024 - y.gather(1, x.long() * 0) * 1024),
    }
    inputs = {"x": normal(16, 32).to(dtype), "w": normal(32, 12).to(dtype)}
    results = vulkan.compile(export(cases, inputs)).run({f"given_{name}": x for name, x in inputs.items()})
    for name in list(cases)[:3]:
        assert Table(cases)(inputs)[f"{name}_0"].all() and results[f"{name}_0"].all(), name
    assert not results["as_an_output_1"][:, 0].any()


@pytest.mark.device
@pytest.mark.one_driver
def test_a_products_operand_is_not_rounded_for_its_other_readers():
    def function(x, w, bias):
        y = relax.BlockBuilder.current().emit(op.abs(x))
        positions = op.matmul(op.reshape(y, [8, 2]), op.ones([2, 1], "float32"))
        return relax.Tuple([op.matmul(y, w), op.astype(y, "int64"), y + bias, positions, y])

    x, w, bias = np.arange(5001, 5017, dtype=np.float32).reshape(2, 8), random(8, 4), np.float32([0.5])
    product, *others = compile_graph(function, [x], [w, bias], precision="fp16")(x)
    np.testing.assert_allclose(product, x @ w, atol=30)
    np.testing.assert_equal(others, [x.astype(np.int64), x + bias, x.reshape(8, 2).sum(1, keepdims=True), x])


@pytest.mark.parametrize(("precision", "scale"), [("fp16", 1e-7), ("fp16", 1e-10), ("int8", 1e-7)])
def test_a_weight_that_float16_would_blur_gets_a_warning(precision, scale):
    types, weight = [([8, 32], "float32"), ([32, 8], "float32")], random(32, 8) * np.float32(scale)
    with pytest.warns(UserWarning, match=f"'{precision}' keeps few of its digits"):
        vulkan.compile(make_module(op.matmul, types, 1), weights=[weight], precision=precision, device="mali")
    with pytest.warns(UserWarning, match=f"'{precision}' keeps few of its digits"):
        literal = make_module(lambda x: op.matmul(x, relax.const(weight)), types[:1])
        vulkan.pipeline(vulkan.target("mali"), precision=precision)(literal)

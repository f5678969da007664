from dataclasses import replace

import numpy as np
import pytest
import torch
from tvm import relax, tirx

from relax_passes.ir.multi_dispatch import emit_multi_dispatch
from relax_passes.ir.statements import assign, for_each, repeat, scratch
from targets import cpu, vulkan
from tests.vulkan.graphs import assert_matches, check, compile_graph, make_module, random


def recurrence(x, *factors):
    """y[t] = x[t] + (the product of the factors) * the reverse of y[t - 1]."""

    def body(x, *others):
        *factors, y = others
        steps, width = x.shape
        before = scratch([width], "float32")
        with repeat(steps) as t:
            with for_each([width]) as (i,):
                assign(before, [i], tirx.if_then_else(t > 0, y[t - 1, width - 1 - i], 0.0))
            with for_each([width]) as (i,):
                carried = before[i]
                for factor in factors:
                    carried *= factor[i]
                assign(y, [t, i], x[t, i] + carried)

    return emit_multi_dispatch(relax.BlockBuilder.current(), "recurrence", body, [x, *factors], [x.ty])


def expected_recurrence(x, factors):
    y = x.copy()
    for t in range(1, len(x)):
        y[t] += np.prod(factors, 0) * y[t - 1, ::-1]
    return y


FACTORS = [random(70, seed=seed) / 2 for seed in range(4)]


def test_a_program_runs_on_llvm():
    x, types = random(5, 70), [(["n", 70], "float32"), *[([70], "float32")] * 4]
    assert_matches(
        cpu.run(make_module(recurrence, types), "main", [x, *FACTORS])[0], expected_recurrence(x, FACTORS)
    )


@pytest.mark.device
@pytest.mark.parametrize("bindings", [4, 16])
def test_a_program_runs_on_the_device_within_its_bindings(bindings):
    device = replace(vulkan.devices()[0], max_storage_buffers=bindings)
    model = compile_graph(recurrence, [random(1, 70)], FACTORS, device, shapes=[("n", 70)])
    assert max(len(kernel.bindings) for kernel in model._plan.kernels) == min(bindings, 7)
    for steps in (0, 1, 6):
        x = random(steps, 70)
        np.testing.assert_allclose(model(x), expected_recurrence(x, FACTORS), atol=1e-5)


@pytest.mark.device
def test_attention_with_a_bias_fits_four_bindings():
    def reference(q, k, v, bias):
        heads = (x.transpose(1, 2) for x in (q, k, v))
        return torch.nn.functional.scaled_dot_product_attention(*heads, bias).transpose(1, 2)

    inputs = [*(random(1, 5, 2, 8, seed=seed) for seed in range(3)), random(1, 2, 5, 5)]
    check(
        relax.op.nn.attention, reference, inputs, device=replace(vulkan.devices()[0], max_storage_buffers=4)
    )

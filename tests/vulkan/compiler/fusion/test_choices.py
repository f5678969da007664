"""How the shape of a graph decides its kernels."""

import numpy as np
from tvm import relax, tirx
from tvm.relax import op

from targets.vulkan.compiler.driver import compile_plan
from targets.vulkan.compiler.importing import import_model
from targets.vulkan.device.profiles import PROFILES
from tests.vulkan.graphs import make_module, random


def compiled(function, shapes, weights):
    types = [(shape, "float32") for shape in (*shapes, *(weight.shape for weight in weights))]
    return compile_plan(
        import_model(make_module(function, types, len(shapes)), weights=weights), PROFILES["mobile"]
    )


def test_a_difference_of_sizes_is_not_taken_for_one_row():
    def workgroups(rows):
        def network(x, y, weight):
            count = rows(x.ty.shape[0], y.ty.shape[0])
            return op.matmul(op.broadcast_to(op.sum(x, 0), [count, 256]), weight)

        plan, _ = compiled(network, [("a", 256), ("b",)], [random(256, 256)])
        return {(k.workgroup_size, k.shared_bytes) for k in plan.kernels if "matmul" in k.name}

    assert (
        workgroups(lambda a, b: tirx.max(a - b, 0)) == workgroups(lambda a, _: a) != workgroups(lambda *_: 1)
    )


def test_layers_that_share_weights_share_the_joined_one():
    def network(x, *weights):
        for _ in range(3):
            x = op.matmul(x, weights[0]) * op.matmul(x, weights[1])
        return x

    weights = [random(32, 32, seed=seed) for seed in range(2)]
    plan, prepared = compiled(network, [(4, 32)], weights)
    assert sum("matmul" in source.name for source in plan.sources) == 3
    assert sum(array.nbytes for array in prepared.values()) == np.array(weights).nbytes


def test_many_projections_of_one_input_share_a_kernel():
    def network(x, *weights):
        return relax.Tuple([op.nn.softmax(op.matmul(x, weight)) for weight in weights])

    plan, _ = compiled(network, [(1, 32)], [random(32, 32, seed=seed) for seed in range(6)])
    assert len(plan.kernels) == 2

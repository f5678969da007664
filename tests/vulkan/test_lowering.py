"""`vulkan.pipeline` under TVM's own compiler and virtual machine."""

import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.relax import op

from targets import vulkan
from tests.vulkan.graphs import assert_matches, make_module, random

pytestmark = pytest.mark.device

X, WEIGHT, BIAS = random(5, 10), random(7, 10), random(7)
EXPECTED = np.maximum(X @ WEIGHT.T + BIAS, 0)


def layer(x, weight, bias):
    return op.nn.relu(op.linear(x, weight, bias))


def machine(module, **options):
    target = vulkan.target()
    return relax.VirtualMachine(
        tvm.compile(module, target, relax_pipeline=vulkan.pipeline(target, **options)), tvm.vulkan(0)
    )


def on_device(*arrays):
    return [tvm.runtime.tensor(array, tvm.vulkan(0)) for array in arrays]


@pytest.fixture
def module():
    return make_module(layer, [(("n", 10), "float32"), ((7, 10), "float32"), ((7,), "float32")], num_input=1)


def test_signature_is_kept(module):
    assert_matches(machine(module)["main"](*on_device(X, WEIGHT, BIAS)).numpy(), EXPECTED)


def test_lifted_weights_are_packed_once(module):
    vm = machine(module, lift_params=True)
    prepared = vm["main_transform_params"](on_device(WEIGHT, BIAS))
    assert sorted(tuple(tensor.shape) for tensor in prepared) == [(1, 12, 8), (7,)]
    assert_matches(vm["main"](*on_device(X), *prepared).numpy(), EXPECTED)


def test_constant_weights_are_packed_while_compiling():
    module = make_module(lambda x: layer(x, relax.const(WEIGHT), relax.const(BIAS)), [((5, 10), "float32")])
    lowered = vulkan.pipeline(vulkan.target())(module)
    kernels = [func for func in lowered.functions.values() if isinstance(func, tvm.tirx.PrimFunc)]
    assert [list(kernel.attrs["vulkan.operators"]) for kernel in kernels] == [
        ["unpack", "matmul", "add", "relu"]
    ]
    assert_matches(machine(module)["main"](*on_device(X)).numpy(), EXPECTED)

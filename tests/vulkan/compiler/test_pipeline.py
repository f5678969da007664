"""`vulkan.pipeline` under TVM's own compiler and virtual machine."""

import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.relax import op
from tvm.script import tirx as T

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
    assert sorted(tuple(tensor.shape) for tensor in prepared) == [(1, 12, 8, 1), (7,)]
    assert_matches(vm["main"](*on_device(X), *prepared).numpy(), EXPECTED)


def test_constant_weights_are_packed_while_compiling():
    module = make_module(lambda x: layer(x, relax.const(WEIGHT), relax.const(BIAS)), [((5, 10), "float32")])
    lowered = vulkan.pipeline(vulkan.target())(module)
    kernels = [func for func in lowered.functions.values() if isinstance(func, tvm.tirx.PrimFunc)]
    assert [list(kernel.attrs["vulkan.operators"]) for kernel in kernels] == [
        ["unpack", "matmul", "add", "relu"]
    ]
    assert_matches(machine(module)["main"](*on_device(X)).numpy(), EXPECTED)


def test_function_without_a_schedule_is_refused():
    @T.prim_func(s_tir=True)
    def running_sum(x: T.Buffer((8,)), y: T.Buffer((8,))):
        T.func_attr({"tirx.is_scheduled": True})
        with T.sblock("root"):
            y[0] = x[0]
            for i in range(1, 8):
                y[i] = y[i - 1] + x[i]

    def call(x):
        return relax.call_tir(relax.BlockBuilder.current().add_func(running_sum, "running_sum"), [x], x.ty)

    with pytest.raises(vulkan.UnsupportedError, match="running_sum"):
        machine(make_module(call, [((8,), "float32")]))


def test_symbolic_sizes_beside_int64_values():
    ids, table = np.int64([3, 0, 9]), random(10, 8)
    module = make_module(lambda i, t: op.take(t, i, axis=0), [(("n",), "int64"), ((10, 8), "float32")])
    assert_matches(machine(module)["main"](*on_device(ids, table)).numpy(), table[ids])


def test_a_read_from_an_empty_tensor_fails():
    module = make_module(lambda i, t: op.take(t, i, axis=0), [((1,), "int64"), (("n", 10), "float32")])
    main = machine(module)["main"]
    assert_matches(main(*on_device(np.int64([3]), X)).numpy(), X[[3]])
    with pytest.raises(RuntimeError, match="match_cast"):
        main(*on_device(np.int64([3]), X[:0]))

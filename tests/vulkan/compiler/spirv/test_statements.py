from dataclasses import replace

import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.script import tirx as T

from targets import vulkan
from targets.vulkan.compiler.target import to_target
from targets.vulkan.device.info import DeviceInfo
from tests.vulkan.compiler.spirv.harness import device_target, run
from tests.vulkan.graphs import make_module, random, softmax

device = pytest.mark.device


@device
def test_while_break_and_continue():
    @T.prim_func(s_tir=True)
    def collatz(
        start: T.Buffer((32,), "int32"), steps: T.Buffer((32,), "int32"), odd: T.Buffer((32,), "int32")
    ):
        for i in T.thread_binding(32, "threadIdx.x"):
            n = T.alloc_buffer((1,), "int32", scope="local")
            n[0] = start[i]
            while n[0] != 1:
                n[0] = T.if_then_else(n[0] % 2 == 0, n[0] // 2, n[0] * 3 + 1)
                steps[i] += 1
            for k in range(100):
                if k > i:
                    break
                if k % 2 == 0:
                    continue
                odd[i] += k

    def count(n):
        return 0 if n == 1 else 1 + count(3 * n + 1 if n % 2 else n // 2)

    _, steps, odd = run(
        collatz, np.arange(1, 33, dtype="int32"), np.zeros(32, "int32"), np.zeros(32, "int32")
    )
    assert steps.tolist() == [count(n) for n in range(1, 33)]
    assert odd.tolist() == [sum(range(1, i + 1, 2)) for i in range(32)]


@device
@pytest.mark.parametrize("dtype", ["int32", "uint32", "float32"])
def test_atomic_add(dtype):
    @T.prim_func(s_tir=True)
    def histogram(keys: T.Buffer((512,), "int32"), counts: T.Buffer((5,), dtype)):
        for group in T.thread_binding(8, "blockIdx.x"):
            for i in T.thread_binding(64, "threadIdx.x"):
                T.evaluate(
                    T.call_intrin(
                        dtype, "tirx.atomic_add", T.address_of(counts[keys[group * 64 + i]]), T.Cast(dtype, 2)
                    )
                )

    keys = np.random.default_rng(0).integers(0, 5, 512, "int32")
    np.testing.assert_array_equal(run(histogram, keys, np.zeros(5, dtype))[1], 2 * np.bincount(keys))


@device
@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "int8", "uint16", "int64"])
@pytest.mark.parametrize("offset", [0, 1])
def test_vectors_through_shared_memory(dtype, offset, bare):
    @T.prim_func(s_tir=True)
    def mirror(x: T.Buffer((65,), dtype), y: T.Buffer((65,), dtype)):
        for i in T.thread_binding(16, "threadIdx.x"):
            tile = T.alloc_buffer((64,), dtype, scope="shared")
            for lane in T.vectorized(4):
                tile[i * 4 + lane] = x[i * 4 + lane + offset] * T.Cast(dtype, 3)
            for lane in T.vectorized(4):
                y[i * 4 + lane + offset] = tile[(15 - i) * 4 + lane]

    x, expected = np.arange(65).astype(dtype), np.full(65, 7, dtype)
    y = run(mirror, x, expected, target=device_target(bare))[1]
    expected[offset : 64 + offset] = (x[offset : 64 + offset] * 3).reshape(16, 4)[::-1].ravel()
    np.testing.assert_array_equal(y, expected)


@device
def test_index_from_data_stays_inside_its_tensor():
    @T.prim_func(s_tir=True)
    def permute(
        at: T.Buffer((4,), "int64"), x: T.Buffer((8,)), read: T.Buffer((4,)), written: T.Buffer((8,))
    ):
        for i in T.thread_binding(4, "threadIdx.x"):
            read[i] = x[at[i]]
            written[at[i]] = T.float32(1)

    x = np.arange(10, 18, dtype="float32")
    *_, read, written = run(
        permute, np.int64([2, 10**9, -(10**9), 8]), x, np.zeros(4, "float32"), np.zeros(8, "float32")
    )
    assert read.tolist() == [12, 17, 17, 17]
    assert written.tolist() == [0, 0, 1, 0, 0, 0, 0, 1]


STOCK_PIPELINE = {
    "matmul": (lambda x: relax.op.matmul(x, relax.op.permute_dims(x)), lambda x: x @ x.T),
    "softmax": (relax.op.nn.softmax, softmax),
    "sum": (lambda x: relax.op.sum(x, 0), lambda x: x.sum(0)),
    "argmax": (lambda x: relax.op.argmax(x, 1), lambda x: x.argmax(1)),
    "sort": (relax.op.sort, np.sort),
    "cumsum": (lambda x: relax.op.cumsum(x, 1), lambda x: x.cumsum(1)),
    "cumsum of columns": (lambda x: relax.op.cumsum(x, 0), lambda x: x.cumsum(0)),
    "cumprod": (lambda x: relax.op.cumprod(x, 0), lambda x: x.cumprod(0)),
    "topk": (lambda x: relax.op.topk(x, 3, ret_type="values"), lambda x: np.sort(x)[:, :-4:-1]),
    "bfloat16": (
        lambda x: relax.op.abs(relax.op.floor(x).astype("bfloat16")).astype("float32"),
        lambda x: abs(np.floor(x)),
    ),
}


@pytest.mark.sampled
@device
@pytest.mark.parametrize("rows", [5, "n"])
@pytest.mark.parametrize("name", STOCK_PIPELINE)
def test_kernels_of_the_stock_pipeline(name, rows):
    function, reference = STOCK_PIPELINE[name]
    x = random(5, 70)
    machine = relax.VirtualMachine(
        tvm.compile(make_module(function, [((rows, 70), "float32")]), device_target()), tvm.vulkan(0)
    )
    result = machine["main"](tvm.runtime.tensor(x, tvm.vulkan(0))).numpy()
    np.testing.assert_allclose(result, reference(x), rtol=1e-5, atol=1e-5)


def long_sum(length):
    @T.prim_func(s_tir=True)
    def total(x: T.Buffer((length,)), y: T.Buffer((1,))):
        for _ in T.thread_binding(1, "threadIdx.x"):
            for k in range(length):
                y[0] += x[k]

    return total


def test_loop_past_the_drivers_budget_is_refused():
    target = to_target(replace(DeviceInfo(), loop_budget=65535))
    tvm.compile(long_sum(65000), target)
    with pytest.raises(vulkan.UnsupportedError, match="65535"):
        tvm.compile(long_sum(70000), target)


def test_unknown_function_is_refused_by_name():
    @T.prim_func(s_tir=True)
    def bessel(x: T.Buffer((4,))):
        for i in T.thread_binding(4, "threadIdx.x"):
            x[i] = T.call_pure_extern("float32", "j0f", x[i])

    with pytest.raises(vulkan.UnsupportedError, match="bessel.*j0f"):
        tvm.compile(bessel, vulkan.target("minimum"))

import functools
import weakref

import ml_dtypes
import numpy as np
import pytest
import tvm
from tvm import relax, te, tirx

import relax_passes as rp
from targets import cpu
from tests.passes.support import f32, function, main, module, tensor
from tests.vulkan.graphs import make_module, random

W = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.mark.parametrize("consume", [False, True])
def test_runs_a_transform_with_symbolic_sizes(consume):
    body = "R.broadcast_to(x * R.sum(w), [m]) + R.sum(u * x)"
    with tvm.transform.PassContext(config={"relax.lift_transform_params.consume_params": consume}):
        mod = rp.LiftTransformParams()(main(body, num_input=1, x=f32(1), w=f32("m", 4), u=f32(4, 3)))
    sizes, passed_through, total = cpu.run(mod, "main_transform_params", [W, W.T])
    assert (sizes.tolist(), total) == ([3], 66)
    np.testing.assert_array_equal(passed_through, W.T)


@pytest.mark.parametrize(
    ("operation", "reference", "dtype"),
    [(tirx.max, np.maximum, "float32"), (tirx.floordiv, np.floor_divide, "uint32")],
)
def test_deeply_nested_operations_are_built(operation, reference, dtype):
    def chain(x):
        return te.compute([1], lambda _: functools.reduce(operation, [x[i] for i in range(10)]))

    x = np.array([1 << 30, *[2] * 9], dtype)
    mod = make_module(lambda x: relax.BlockBuilder.current().emit_te(chain, x), [((10,), dtype)])
    assert cpu.run(mod, "main", [x]) == [reference.reduce(x)]


def test_a_remainder_in_bfloat16():
    x = W.astype(ml_dtypes.bfloat16)
    mod = make_module(
        lambda x: relax.op.mod(x, relax.const(np.array(5, ml_dtypes.bfloat16))), [((3, 4), "bfloat16")]
    )
    np.testing.assert_array_equal(cpu.run(mod, "main", [x])[0].astype(float), W % 5)


def test_other_functions_are_not_built():
    unbuildable = function("other", "R.nn.pad(x, [1, 1], 'edge')", x=f32(3))
    mod = module(unbuildable, function("main", "(x > c(5), (R.astype(x, 'float16'),))", x=f32(3, 4)))
    mask, half = cpu.run(mod, "main", [W])
    assert (mask.dtype, half.dtype) == (np.bool_, np.float16)
    np.testing.assert_array_equal([mask, half], [W > 5, W])
    assert "other" in mod


def test_a_transform_without_weights():
    mod = rp.LiftTransformParams()(main("x", num_input=1, x=tensor("int32")))
    assert cpu.run(mod, "main_transform_params", []) == []


def test_bad_calls():
    mod = main("R.exp(x)", x=f32(3, 4))
    with pytest.raises(rp.Error, match="no function 'absent'"):
        cpu.run(mod, "absent", [W])
    with pytest.raises(rp.Error, match="takes 1 arrays, but 2 were given"):
        cpu.run(mod, "main", [W, W])
    with pytest.raises(RuntimeError, match="match_cast"):
        cpu.run(mod, "main", [W.T])


def test_bools_compare_and_order():
    a, b = np.array([0, 0, 1, 1], bool), np.array([0, 1, 0, 1], bool)
    names = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "maximum", "minimum"]
    mod = make_module(
        lambda x, y: relax.Tuple([getattr(relax.op, name)(x, y) for name in names]), [([4], "bool")] * 2
    )
    np.testing.assert_array_equal(cpu.run(mod, "main", [a, b]), [getattr(np, name)(a, b) for name in names])


def test_a_consumed_argument_is_freed_once_it_has_been_used():
    alive = []

    @tvm.register_global_func("tests.note_arguments", override=True)
    def note_arguments(tensor):
        alive.append([reference() is not None for reference in references])
        return tensor

    def network(a, b):
        noted = relax.call_pure_packed("tests.note_arguments", a * a, ty_args=a.ty)
        return noted + b

    args = [W + 1, W + 2]
    references = list(map(weakref.ref, args))
    (result,) = cpu.run(make_module(network, [((3, 4), "float32")] * 2), "main", args, consume=True)
    np.testing.assert_array_equal(result, (W + 1) ** 2 + W + 2)
    assert alive == [[False, True]] and args == []


def test_lazy_arguments_are_read_one_at_a_time_and_only_if_used():
    readings, seen = [], []

    class Lazy:
        shape, dtype = W.shape, W.dtype

        def __init__(self, offset):
            self.offset = offset

        def __array__(self, dtype=None, copy=None):
            assert all(reading() is None for reading in readings)
            array = W + self.offset
            readings.append(weakref.ref(array))
            return array

    mod = make_module(lambda a, b, unused: a * a + a - b, [((3, 4), "float32")] * 3)
    args = [Lazy(1), Lazy(2), Lazy(3)]
    (result,) = cpu.run(mod, "main", args, observe=lambda array: seen.append(array.copy()))
    np.testing.assert_array_equal(result, (W + 1) ** 2 - 1)
    np.testing.assert_array_equal(seen, [W + 1, W + 2])
    assert len(readings) == 2


def test_a_large_product_of_weights():
    a, b = random(2, 96, 128), random(128, 64)
    mod = make_module(
        lambda a, b: relax.op.abs(relax.op.matmul(a, b)), [(a.shape, "float32"), (b.shape, "float32")]
    )
    np.testing.assert_allclose(cpu.run(mod, "main", [a, b])[0], abs(a.astype(float) @ b), atol=1e-4)

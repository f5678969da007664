"""Plans whose sizes and branches depend on what tensors hold."""

import numpy as np
import onnx.parser
import pytest
import tvm
from tvm import relax
from tvm.relax import op
from tvm.script import ir as I
from tvm.script import relax as R

from relax_passes.ir import run_time
from targets import vulkan
from tests.vulkan.graphs import make_module, random

pytestmark = pytest.mark.device


def two_prefixes(x, counts):
    """The second count is known only after the first prefix has been summed."""
    builder = relax.BlockBuilder.current()
    doubled = builder.emit(op.add(x, x))
    (first,) = run_time.sizes_from(builder, counts)
    head = builder.emit(op.strided_slice(doubled, [0], [0], [first], assume_inbound=True))
    positive = op.sum(op.astype(op.greater(head, relax.const(0.0)), "int64"), keepdims=True)
    (second,) = run_time.sizes_from(builder, positive)
    return relax.Tuple([doubled, head, op.strided_slice(x, [0], [0], [second], assume_inbound=True)])


@pytest.fixture(scope="module")
def prefixes():
    return make_module(two_prefixes, [([40], "float32"), ([1], "int64")])


def expected_prefixes(x, count):
    return 2 * x, 2 * x[:count], x[: (x[:count] > 0).sum()]


def test_sizes_are_read_again_on_every_run(prefixes, tmp_path):
    vulkan.compile(prefixes).save(tmp_path / "model.rvk")
    model = vulkan.load(tmp_path / "model.rvk")
    for seed, count in enumerate((7, 7, 40, 0, 7, 1)):
        x = random(40, seed=seed)
        for actual, expected in zip(model(x, [count]), expected_prefixes(x, count), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)
    kept = vulkan.Tensor(np.zeros(40, np.float32))
    model.run({"x0": vulkan.Tensor(x), "x1": [3]}, into={"output0": kept})
    np.testing.assert_array_equal(kept.numpy(), 2 * x)


@pytest.mark.one_driver
def test_tvms_virtual_machine_reads_sizes_too(prefixes):
    target, device, x = vulkan.target(), tvm.vulkan(0), random(40)
    machine = relax.VirtualMachine(
        tvm.compile(prefixes, target, relax_pipeline=vulkan.pipeline(target)), device
    )
    outputs = machine["main"](tvm.runtime.tensor(x, device), tvm.runtime.tensor(np.array([9]), device))
    for actual, expected in zip(outputs, expected_prefixes(x, 9), strict=True):
        np.testing.assert_array_equal(actual.numpy(), expected)


def test_nested_branches_on_tensors_may_differ_in_shape():
    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor((4,), "float32"), w: R.Tensor((4,), "float32")):
            is_positive = R.greater(R.sum(x), R.const(0.0, "float32"))
            if is_positive:
                y = R.concat([x, w])
            else:
                is_small = R.less(R.min(x), R.const(-5.0, "float32"))
                if is_small:  # noqa: SIM108 (TVMScript has no conditional expression)
                    z = w
                else:
                    z = R.negative(x)
                y = z
            return y

    w = random(4)
    model = vulkan.compile(Module, weights=[w])
    for x in np.float32([[1, 2, 3, 4], [-9, 1, 1, 1], [-1, -2, 0, 1], [4, 3, 2, 1]]):
        expected = np.concatenate([x, w]) if x.sum() > 0 else w if x.min() < -5 else -x
        np.testing.assert_array_equal(model(x), expected, strict=True)


@pytest.mark.one_driver
def test_a_requirement_speaks_in_its_own_words():
    def function(x):
        run_time.require(relax.BlockBuilder.current(), x.ty.shape[0] <= 4, "Pass at most four.")
        return op.negative(x)

    model = vulkan.compile(make_module(function, [(["n"], "float32")]))
    assert model([1, 2, 3, 4]).tolist() == [-1, -2, -3, -4]
    with pytest.raises(vulkan.InputError, match=r"^Pass at most four\. Here n is 5\.$"):
        model([1, 2, 3, 4, 5])


@pytest.mark.one_driver
def test_sizes_may_be_read_inside_a_branch():
    model = vulkan.compile(
        onnx.parser.parse_model(
            """<ir_version: 8, opset_import: ["": 18]> g (bool c, float[5] x) => (int64[1, ?] y) {
            y = If <then_branch = a () => (p) { p = NonZero (x) },
                    else_branch = b () => (q) { r = Relu (x)  q = NonZero (r) }> (c) }"""
        )
    )
    x = np.float32([1, 0, -2, 3, 0])
    assert [model(flag, x).tolist() for flag in (True, False)] == [[[0, 2, 3]], [[0, 3]]]

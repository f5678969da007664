"""`vulkan.compile`, and the model that it gives."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T

from targets import vulkan
from targets.vulkan import runtime
from targets.vulkan.api.model import CompiledModel, open_model
from targets.vulkan.compiler.driver import compile_plan
from targets.vulkan.compiler.importing import import_model
from targets.vulkan.plan.file import write_model
from targets.vulkan.runtime.model_file import ModelFile
from targets.vulkan.runtime.session import Session
from targets.vulkan.support.measure import relative_error
from tests.processes import run_script
from tests.vulkan.graphs import make_module, random, statistics

op = relax.op
W = random(16, 16)
KEPT_RECORDINGS = 16


def two_layers(size="n"):
    types = [([size, 16], "float32"), ([16, 16], "float32")]
    return make_module(
        lambda x, w: op.matmul(op.tanh(op.matmul(x, w)), op.permute_dims(w)), types, num_input=1
    )


def assert_two_layers(actual, x, w=W):
    assert relative_error(actual, np.tanh(x @ w) @ w.T) < 1e-5


@pytest.fixture(scope="module")
def model():
    return vulkan.compile(two_layers(), weights=[W])


@pytest.mark.device
class TestOnDevice:
    def test_one_compile_serves_every_size(self, model):
        for rows in (3, 1, 0, 200, 3):
            assert_two_layers(model(random(rows, 16)), random(rows, 16))

    def test_two_models_interleave_and_old_outputs_stay(self, model):
        other = vulkan.compile(two_layers(), weights=[-2 * W])
        inputs = [random(5, 16, seed=seed) for seed in range(4)]
        outputs = [(model(x), other(x)) for x in inputs]
        for x, (first, second) in zip(inputs, outputs, strict=True):
            assert_two_layers(first, x)
            assert_two_layers(second, x, -2 * W)

    def test_a_warm_run_records_nothing_and_the_cache_is_bounded(self, model):
        model(random(300, 16))  # The arena no longer grows.
        before = statistics(model).recordings
        for rows in (101, 102, 101, 102):
            model(random(rows, 16))
        assert statistics(model).recordings == before + 2
        for rows in [*range(103, 103 + KEPT_RECORDINGS), 101]:
            assert_two_layers(model(random(rows, 16)), random(rows, 16))
        assert statistics(model).recordings == before + 2 + KEPT_RECORDINGS + 1

    def test_threads_share_a_model(self, model):
        inputs = [random(1 + i % 5, 16, seed=i) for i in range(40)]
        with ThreadPoolExecutor(8) as pool:
            for x, actual in zip(inputs, pool.map(model, inputs), strict=True):
                assert_two_layers(actual, x)

    @pytest.mark.parametrize("memory", ["staging", "unified"])
    def test_reused_memory_is_in_order_without_poisoning(self, memory, monkeypatch):
        """Poisoning adds barriers of its own, which could hide a missing one from the validation layer."""

        def function(x):
            for _ in range(4):
                x = op.matmul(op.nn.softmax(x, 0), op.nn.softmax(x, 1))
            return x

        monkeypatch.setenv("RELAX_VULKAN_MEMORY", memory)
        monkeypatch.setenv("RELAX_VULKAN_POISON", "0")
        device, imported = runtime.Device(0), import_model(make_module(function, [([16, 16], "float32")]))
        session = Session(ModelFile.of({"main": compile_plan(imported, device.info)}), device)
        for x in (5 * W, -5 * W):
            ((_, actual),) = session.run([x])
            for _ in range(4):
                x = (np.exp(x) / np.exp(x).sum(0)) @ (np.exp(x) / np.exp(x).sum(1, keepdims=True))
            assert relative_error(actual, x) < 1e-5
        assert session.statistics().arena_bytes < session.statistics().dispatches * W.nbytes / 2

    def test_outputs_may_be_inputs_weights_repeats_and_nested(self):
        def function(x, unused, w):
            return relax.Tuple([x, relax.Tuple([w, op.reshape(x, [6])]), x, op.negative(x)])

        mod = make_module(function, [([2, 3], "float32"), ([4], "int32"), ([16, 16], "float32")], num_input=2)
        x = random(2, 3)
        outputs = vulkan.compile(mod, weights=[W]).run({"x0": x, "x1": [1, 2, 3, 4]})
        assert list(outputs) == [f"output{i}" for i in range(5)]
        for actual, expected in zip(outputs.values(), [x, W, x.ravel(), x, -x], strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)

    def test_the_host_loops_and_branches_of_sort_and_scan(self):
        mod = make_module(lambda x: relax.Tuple([op.sort(x), op.cumsum(x, 1)]), [([2, "n"], "int32")])
        model = vulkan.compile(mod)
        for size in (1, 100, 256, 700, 3000):
            x = np.random.default_rng(size).integers(-99, 99, (2, size), np.int32)
            ordered, sums = model(x)
            np.testing.assert_array_equal(ordered, np.sort(x))
            np.testing.assert_array_equal(sums, np.cumsum(x, 1))

    def test_shapes_go_in_and_out_and_match_cast_is_checked(self):
        @I.ir_module
        class Module:
            @R.function
            def main(x: R.Tensor(ndim=2, dtype="float32"), shape: R.Shape(["k"])):
                k, m = T.int64(), T.int64()
                with R.dataflow():
                    square = R.match_cast(x, R.Tensor((m, m), "float32"))
                    ones = R.ones((k, m), "float32")
                    sums = R.matmul(ones, square)
                    R.output(sums)
                return sums, R.shape([k * m, 2])

        model, x = vulkan.compile(Module), random(3, 3)
        sums, shape = model(x, [4])
        np.testing.assert_allclose(sums, np.ones((4, 3)) @ x, atol=1e-6)
        assert shape.tolist() == [12, 2]
        with pytest.raises(vulkan.InputError, match="they are 4 and 3"):
            model(random(3, 4), [4])
        with pytest.raises(vulkan.InputError, match=r"would have the shape \[-1, 3\]"):
            model(x, [-1])

    def test_a_saved_model_runs_without_tvm_or_onnx(self, model, tmp_path):
        model.save(tmp_path / "model.rvk")
        np.savez(tmp_path / "case.npz", x=random(7, 16), y=model(random(7, 16)))
        script = """
            import numpy as np
            from targets import vulkan
            case = np.load("case.npz")
            np.testing.assert_array_equal(vulkan.load("model.rvk")(case["x"]), case["y"])
        """
        run_script(script, folder=tmp_path, without=["tvm", "onnx"])

    def test_what_the_device_lacks_is_found_at_load(self, model, tmp_path):
        kernels = tuple(replace(kernel, subgroup_size=3) for kernel in model._plan.kernels)
        write_model(tmp_path / "model.rvk", {"main": (replace(model._plan, kernels=kernels), model._weights)})
        with pytest.raises(vulkan.UnsupportedError, match="needs subgroups of 3"):
            vulkan.load(tmp_path / "model.rvk")

    def test_each_dispatch_is_timed_and_names_its_operators(self, model):
        times = model._dispatch_times({"x0": random(64, 16)})
        assert [any("matmul" in name for name in entry.source.operators) for entry in times] == [True, True]
        assert all(entry.seconds > 0 for entry in times)

    def test_a_weight_may_change_after_compiling(self):
        weight = W.copy()
        mod = make_module(op.add, [([16, 16], "float32")] * 2, num_input=1)
        model = open_model(*compile_plan(import_model(mod, weights=[weight]), vulkan.devices()[0]), 0)
        weight[:] = 0
        np.testing.assert_array_equal(CompiledModel(model._file)(W), W + W)

    def test_device_tensors_pass_between_runs_without_the_host(self, model):
        x = random(9, 16)
        a, b, c = (vulkan.Tensor(array) for array in (x, 0 * x, 0 * x))
        model.run({"x0": a}, into={"output": b})
        model.run({"x0": b}, into={"output": c})
        recordings = statistics(model).recordings
        assert model.run({"x0": a}, into={"output": b}) == {"output": b}
        assert statistics(model).recordings == recordings
        assert_two_layers(b.numpy(), x)
        assert_two_layers(c.numpy(), b.numpy())
        assert_two_layers(model(a), x)
        for inputs, into, message in [
            (a, {"output": a}, "also an input"),
            (a, {"y": b}, "no output tensor named 'y'"),
            (x[:2], {"output": b}, r"needs a device tensor of float32\[2, 16\]"),
            (vulkan.Tensor(x.astype("f8")), {}, "cannot take"),
        ]:
            with pytest.raises(vulkan.InputError, match=message):
                model.run({"x0": inputs}, into)

    def test_device_tensors_take_outputs_that_no_kernel_writes_to_them(self):
        def function(x):
            return relax.Tuple([x, *[op.negative(x)] * 3])

        model, x = vulkan.compile(make_module(function, [([5], "float32")])), random(5)
        into = {f"output{i}": vulkan.Tensor(0 * x) for i in range(3)}
        for given in (x, vulkan.Tensor(x)):
            *tensors, last = model.run({"x0": given}, into).values()
            np.testing.assert_array_equal([*(tensor.numpy() for tensor in tensors), last], [x, -x, -x, -x])

    def test_a_wrong_call_says_how_to_call(self, model):
        with pytest.raises(vulkan.InputError, match=r"takes 1 inputs, but got 2.*x0: float32\[n, 16\]"):
            model(1, 2)
        with pytest.raises(vulkan.InputError, match="takes a dict"):
            model.run(random(1, 16))


def test_equal_kernels_are_built_once():
    def function(x):
        return op.nn.softmax(op.nn.softmax(op.nn.softmax(x)))

    plan = vulkan.compile(make_module(function, [([8, 32], "float32")]), device="desktop")._plan
    assert (len(plan.kernels), len(plan.sources)) == (1, 3)


def test_weights_may_come_with_the_module():
    mod = two_layers(4)
    mod["main"] = mod["main"].with_attr("params", [tvm.runtime.tensor(W)])
    assert [port.name for port in vulkan.compile(mod, device="mobile").inputs] == ["x0"]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (
            {"weights": [W], "precision": "fp8"},
            vulkan.UnsupportedError,
            "'fp8' is not supported. Use one of 'fp32'",
        ),
        ({}, vulkan.InputError, r"1 weights \(x1\), but 0 were given"),
        ({"weights": [W[:8]]}, vulkan.InputError, r"x1 is float32\[8, 16\]"),
        ({"weights": [W.astype("f8")]}, vulkan.InputError, "x1 is float64"),
        ({"weights": {"x1": W}}, vulkan.InputError, "Pass a list"),
        ({"weights": [W], "shapes": {}}, vulkan.InputError, "`shapes` is for ONNX"),
        ({"model": tvm.IRModule()}, vulkan.InputError, "no Relax function named main"),
        ({"model": []}, vulkan.InputError, "Cannot compile a list"),
        ({"model": make_module(op.unique, [([4], "int32")])}, vulkan.UnsupportedError, "unique"),
        ({"model": make_module(op.exp, [([4], "float64")])}, vulkan.UnsupportedError, "shaderFloat64"),
    ],
)
def test_what_cannot_be_compiled_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        vulkan.compile(**{"model": two_layers(), "device": "minimum"} | arguments)


@I.ir_module
class Nested:
    @R.function(private=True)
    def square(x: R.Tensor(("k", 16), "float32")) -> R.Tensor(("k", 16), "float32"):
        return x * x

    @R.function
    def layer(x: R.Tensor(("m", 16), "float32"), w: R.Tensor((16, 16), "float32")):
        with R.dataflow():
            y = Nested.square(R.matmul(x, R.permute_dims(w)))
            R.output(y)
        return y, x

    @R.function
    def main(x: R.Tensor(("n", 16), "float32"), w: R.Tensor((16, 16), "float32")):
        with R.dataflow():
            first = Nested.layer(x, w)
            second = Nested.layer(R.concat([first[0], first[1]]), w)
            y = second[0]
            R.output(y)
        return y


@I.ir_module
class Recursive:
    @R.function
    def again(x: R.Tensor((4,), "float32")) -> R.Tensor((4,), "float32"):
        return Recursive.again(x + x)

    @R.function
    def main(x: R.Tensor((4,), "float32")):
        return Recursive.again(x)


@pytest.mark.device
@pytest.mark.one_driver
def test_main_may_call_other_functions():
    x = random(3, 16)
    expected = (np.concatenate([(x @ W.T) ** 2, x]) @ W.T) ** 2
    assert relative_error(vulkan.compile(Nested, weights=[W])(x), expected) < 1e-5
    assert "global_symbol" in Nested["layer"].attrs


def test_a_recursive_function_is_refused_by_name():
    with pytest.raises(vulkan.UnsupportedError, match="a call of again"):
        vulkan.compile(Recursive, device="minimum")

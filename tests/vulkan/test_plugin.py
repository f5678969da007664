"""TVM's own API on our back end."""

import numpy as np
import pytest
import tvm
from tvm import relax

from targets import vulkan
from targets.vulkan.compiler.target import from_target
from tests.processes import run_script
from tests.vulkan.graphs import make_module, random

ONLY_TVM = """
    import numpy as np
    import tvm
    from tvm.script import ir as I, relax as R

    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor(("batch", 24), "float32"), w: R.Tensor((24, 10), "float32")):
            with R.dataflow():
                y = R.nn.softmax(R.nn.relu(R.matmul(x, w)))
                R.output(y)
            return y

    executable = tvm.compile(Module, "vulkan")
    executable.export_library("library.so")
    device = tvm.vulkan(0)
    machine = tvm.relax.VirtualMachine(executable, device)
    w = np.random.default_rng(0).standard_normal((24, 10), np.float32)
    for batch in (1, 7, 130):
        x = np.random.default_rng(batch).standard_normal((batch, 24), np.float32)
        y = machine["main"](tvm.runtime.tensor(x, device), tvm.runtime.tensor(w, device)).numpy()
        powers = np.exp(np.maximum(x @ w, 0))
        np.testing.assert_allclose(y, powers / powers.sum(1, keepdims=True), atol=1e-5)
    np.savez("last.npz", x=x, w=w, y=y)
"""

ONLY_TVM_RUNTIME = """
    import numpy as np
    import tvm
    from tvm.runtime.vm import VirtualMachine

    last, device = np.load("last.npz"), tvm.vulkan(0)
    machine = VirtualMachine(tvm.runtime.load_module("./library.so"), device)
    y = machine["main"](*(tvm.runtime.tensor(last[name], device) for name in "xw"))
    np.testing.assert_array_equal(y.numpy(), last["y"])
"""


@pytest.mark.device
def test_a_script_that_imports_only_tvm_builds_runs_and_exports(tmp_path):
    run_script(ONLY_TVM, folder=tmp_path)
    run_script(ONLY_TVM_RUNTIME, folder=tmp_path, environment={"TVM_USE_RUNTIME_LIB": "1"})


@pytest.mark.parametrize("first", ["tvm", "relax_passes", "targets.vulkan", "targets.vulkan.compiler.spirv"])
def test_any_order_of_imports_works_without_a_loader(first, tmp_path):
    script = f"""
        import warnings
        warnings.filterwarnings("error", "Failed to autoload")
        import {first}, tvm
        tvm.get_global_func("target.build.vulkan")
        print(tvm.vulkan(0).exist)
    """
    assert run_script(script, folder=tmp_path, environment={"RELAX_VULKAN_LOADER": "missing.so"}) == "False\n"


def test_a_back_end_that_tvm_already_has_stays_until_ours_is_asked_for(tmp_path):
    script = """
        import tvm_ffi
        for name in ("device_api.vulkan", "target.build.vulkan"):
            tvm_ffi.register_global_func(name, lambda: "theirs")
        import tvm
        print(tvm.get_global_func("device_api.vulkan")())
        from targets import vulkan
        vulkan.target("minimum")
        print(tvm.get_global_func("device_api.vulkan")() == "theirs")
    """
    assert run_script(script, folder=tmp_path) == "theirs\nFalse\n"


@pytest.mark.device
def test_tvm_sees_the_device():
    device, info = tvm.vulkan(0), vulkan.devices()[0]
    assert device.exist and not tvm.vulkan(99).exist
    assert (device.device_name, device.max_threads_per_block) == (info.name, info.max_invocations)
    assert from_target(tvm.target.Target.from_device(device)).features <= info.features
    asked = tvm.target.Target({"kind": "vulkan", "from_device": 0})
    assert from_target(asked) == from_target(vulkan.target(0))


def test_a_module_shows_its_kernels_as_spirv_assembly():
    executable = tvm.compile(make_module(relax.op.exp, [([4], "float32")]), vulkan.target("minimum"))
    (kernels,) = executable.mod.imports[0].imports
    assert "OpEntryPoint GLCompute" in kernels.inspect_source()


@pytest.mark.device
@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32", "int64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 3)])
def test_tensors_are_copied_to_within_and_from_the_device(dtype, shape):
    array = (np.random.default_rng(0).integers(0, 3, shape) * 50).astype(dtype)
    tensor = tvm.runtime.tensor(np.asarray(array), tvm.vulkan(0))
    np.testing.assert_array_equal(tensor.copyto(tvm.vulkan(0)).copyto(tvm.cpu()).numpy(), array)


@pytest.mark.device
def test_two_machines_share_the_memory_pool_and_keep_their_results():
    device, x = tvm.vulkan(0), random(40, 8)
    functions = [
        lambda x: relax.op.sum(relax.op.sum(x, 1, True) * x, 0),
        lambda x: relax.op.max(x, 0, True) - x,
    ]
    modules = [make_module(function, [(["n", 8], "float32")]) for function in functions]
    machines = [relax.VirtualMachine(tvm.compile(module, vulkan.target()), device) for module in modules]
    results = [
        [machine["main"](tvm.runtime.tensor(x * k, device)) for machine in machines] for k in (1, 2, 3)
    ]
    for k, (first, second) in enumerate(results, 1):
        np.testing.assert_allclose(first.numpy(), (x.sum(1, keepdims=True) * x).sum(0) * k * k, rtol=1e-4)
        np.testing.assert_allclose(second.numpy(), (x.max(0) - x) * k, atol=1e-5)

"""The driver fails, or the user interrupts: a clear exception, and then the same model works again."""

import shutil

import onnx.parser
import pytest
from tvm import relax

from targets import vulkan
from tests.processes import run_script
from tests.vulkan.graphs import make_module
from tests.vulkan.runtime.building import build_loader

pytestmark = pytest.mark.device

SCRIPT = """
    import os, signal, sys, threading
    import numpy as np
    from targets import vulkan

    model = vulkan.load(sys.argv[1])
    model(np.ones(4, "f4"))
    large = np.arange(1 << 22, dtype="f4")

    # A new device takes the weights from the file that the model holds open.
    os.remove(sys.argv[1])
    os.environ["FAIL"] = sys.argv[2]
    if sys.argv[2] == "WaitForFences":
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # This thread runs only if the wait has let go of the GIL.
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    try:
        model(large if sys.argv[2] == "AllocateMemory" else large[:4])
    except (vulkan.DeviceError, KeyboardInterrupt) as error:
        print(repr(error))
    del os.environ["FAIL"]
    assert (model(large[5:9]) == -large[5:9]).all()
    assert (model(large) == -large).all()
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    build_loader("failing_loader", folder)
    vulkan.compile(make_module(relax.op.negative, [(["n"], "float32")])).save(folder / "negate.rvk")
    return folder


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("QueueSubmit", "the device was lost"),
        ("AllocateMemory", "out of device memory"),
        ("WaitForFences", "KeyboardInterrupt"),
    ],
)
def test_a_model_survives(folder, call, message):
    environment = {"RELAX_VULKAN_LOADER": str(folder / "loader.so")}
    shutil.copy(folder / "negate.rvk", folder / "copy.rvk")
    assert message in run_script(SCRIPT, "copy.rvk", call, folder=folder, environment=environment)


LEAKS = """
    import ctypes, gc, os
    import numpy as np
    from targets import vulkan
    from targets.vulkan.runtime import open_device

    live_objects = ctypes.CDLL(os.environ["RELAX_VULKAN_LOADER"]).live_objects
    small, large = np.arange(4, dtype="f4"), np.zeros(1 << 22, "f4")

    def settled():
        # What is left after a model has worked and has been dropped.
        model = vulkan.load("negate.rvk")
        assert (model(small) == -small).all()
        holding = live_objects()
        del model
        gc.collect()
        assert live_objects() < holding
        return live_objects(), open_device().reserved_bytes

    before = settled()
    for call in (
        "AllocateMemory CreateBuffer CreateFence CreateCommandPool CreateDescriptorPool CreateShaderModule "
        "CreateDescriptorSetLayout CreatePipelineLayout CreatePipelineCache CreateComputePipelines "
        "QueueSubmit"
    ).split():
        os.environ["FAIL"] = call
        try:
            vulkan.load("negate.rvk")(large if call in ("AllocateMemory", "CreateBuffer") else small)
        except vulkan.DeviceError as error:
            print(call, error)
        else:
            raise AssertionError(f"{call} did not fail")
        del os.environ["FAIL"]
        assert settled() == before, call
"""


@pytest.mark.one_driver
def test_no_failed_call_leaks(folder):
    output = run_script(LEAKS, folder=folder, environment={"RELAX_VULKAN_LOADER": str(folder / "loader.so")})
    assert "CreateComputePipelines Vulkan could not build the kernel" in output


@pytest.mark.one_driver
def test_a_reset_drops_an_endless_loop_that_was_interrupted(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 20]> g (float x, float last, bool first) => (y) {
        y = Loop <body = b (int64 i, bool on, float old) => (bool goes_on, float new) {
            new = Add (old, old)  is_last = Equal (new, last)  goes_on = Not (is_last) }> ("", first, x) }"""
    vulkan.compile(onnx.parser.parse_model(text)).save(tmp_path / "model.rvk")
    script = """
        import signal, pytest
        from targets import vulkan

        model = vulkan.load("model.rvk")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.alarm(1)
        pytest.raises(KeyboardInterrupt, model, 1.0, 3.0, True)
        signal.alarm(30)
        model.reset()
        assert model(1.0, 8.0, True) == 8
    """
    run_script(script, folder=tmp_path)

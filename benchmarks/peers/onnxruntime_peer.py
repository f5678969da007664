"""ONNX Runtime: our provider, the WebGPU and ggml ones, which run on Vulkan here, and its CPU for scale."""

import os
from pathlib import Path

import numpy as np

from benchmarks.peers.workload import Engine, Run, Workload, write_fixed_onnx
from targets import vulkan
from targets.vulkan import onnxruntime_provider
from targets.vulkan.onnxruntime_provider.job import Job
from targets.vulkan.plan.request import Request
from targets.vulkan.support.measure import TOLERANCE

# Casting a mask on the CPU is fair; the heavy work is not.
_LIGHT = {"Cast", "Unsqueeze", "Gather", "Reshape"}


def _convert(workload: Workload, folder: Path) -> None:
    write_fixed_onnx(workload, folder / "model.onnx")


def _convert_for_ours(workload: Workload, folder: Path) -> None:
    from targets.vulkan.onnxruntime_provider.partitioning import write_partitioned

    shapes = {name: array.shape for name, array in workload.feeds.items()}
    job = Job(Request(workload.path, shapes), vulkan.devices()[0], min_partition_work=0)
    write_partitioned(job, folder / "model.onnx", may_embed=False)


def _load_ours(feeds: dict[str, np.ndarray], folder: Path) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session = onnxruntime_provider.InferenceSession(folder / "model.onnx", options)
    return lambda: session.run(None, feeds)


def _load_webgpu(feeds: dict[str, np.ndarray], folder: Path) -> Run:
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    import onnxruntime_ep_webgpu as webgpu

    return _load_plugin(feeds, folder, webgpu.get_ep_name(), webgpu.get_library_path(), {})


def _load_ggml(feeds: dict[str, np.ndarray], folder: Path) -> Run:
    # Without this it passes over a software driver.
    os.environ["GGML_VK_VISIBLE_DEVICES"] = "0"
    # lavapipe emulates tensor cores, and they slow it down.
    if vulkan.devices()[0].driver.startswith("llvmpipe"):
        os.environ["GGML_VK_DISABLE_COOPMAT"] = os.environ["GGML_VK_DISABLE_COOPMAT2"] = "1"
    import onnxruntime_ggml as ggml

    # By default it rounds the weights to float16.
    return _load_plugin(feeds, folder, ggml.EP_NAME, ggml.library_path(), {"device": "gpu", "weights": "f32"})


def _load_plugin(
    feeds: dict[str, np.ndarray], folder: Path, name: str, library: str, settings: dict[str, str]
) -> Run:
    """Fails if the provider leaves real work to the CPU, which it may do without a word."""
    import onnxruntime

    onnxruntime.register_execution_provider_library(name, library)
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == name]
    if not devices:
        raise RuntimeError(f"{name} finds no device")
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices(devices[:1], settings)
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, enable_fallback=False)
    on_cpu = {
        node.op_type
        for part in session.get_provider_graph_assignment_info()
        if part.ep_name != name
        for node in part.get_nodes()
    }
    if not on_cpu <= _LIGHT:
        raise RuntimeError(f"it runs {', '.join(sorted(on_cpu))} on the CPU")
    return lambda: session.run(None, feeds)


def _load_cpu(feeds: dict[str, np.ndarray], folder: Path) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Threads that spin after a run would slow the engine that is timed next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)


OURS = Engine(_convert_for_ours, _load_ours, tolerance=TOLERANCE)
GGML = Engine(_convert, _load_ggml, ("onnxruntime", "onnxruntime-ggml"))
WEBGPU = Engine(_convert, _load_webgpu, ("onnxruntime", "onnxruntime-ep-webgpu"))
CPU = Engine(_convert, _load_cpu, ("onnxruntime",))

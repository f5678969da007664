"""ONNX Runtime: its WebGPU provider, which runs on Vulkan here, and its CPU provider for scale."""

import os
from pathlib import Path

import numpy as np

from benchmarks.peers.workload import Engine, Run, Workload, write_fixed_onnx


def _convert(workload: Workload, folder: Path) -> None:
    write_fixed_onnx(workload, folder / "model.onnx")


def _load_webgpu(feeds: dict[str, np.ndarray], folder: Path) -> Run:
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    import onnxruntime
    import onnxruntime_ep_webgpu as webgpu

    onnxruntime.register_execution_provider_library("webgpu", webgpu.get_library_path())
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == webgpu.get_ep_name()]
    if not devices:
        raise RuntimeError("the WebGPU provider finds no device")
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices(devices[:1], {})
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, enable_fallback=False)

    # It moves nodes to the CPU without a word. Casting a mask there is fair; the heavy work is not.
    on_cpu = {
        node.op_type
        for part in session.get_provider_graph_assignment_info()
        if part.ep_name != webgpu.get_ep_name()
        for node in part.get_nodes()
    }
    if not on_cpu <= {"Cast", "Unsqueeze", "Gather", "Reshape"}:
        raise RuntimeError(f"it runs {', '.join(sorted(on_cpu))} on the CPU")
    return lambda: session.run(None, feeds)


def _load_cpu(feeds: dict[str, np.ndarray], folder: Path) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Threads that spin after a run would slow the engine that is timed next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)


WEBGPU = Engine(_convert, _load_webgpu, ("onnxruntime", "onnxruntime-ep-webgpu"))
CPU = Engine(_convert, _load_cpu, ("onnxruntime",))

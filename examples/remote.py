"""Build here, then run and time on the Vulkan device of a machine that TVM's RPC tracker lends."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import tvm
from tvm import relax, rpc

from examples import network
from relax_passes.frontends.onnx import import_onnx
from targets import vulkan


def run_remotely(host: str, port: int, key: str, profile: str) -> tuple[np.ndarray, float]:
    """The network's answer, and the median seconds of a run."""
    onnx_model, feeds = network.build()
    imported = import_onnx(onnx_model)
    # A profile stands for the remote device, so this machine needs none.
    target = vulkan.target(profile)
    executable = tvm.compile(imported.module, target, relax_pipeline=vulkan.pipeline(target))

    session = rpc.connect_tracker(host, port).request(key)
    with tempfile.TemporaryDirectory() as folder:
        library = str(Path(folder, "network.so"))
        executable.export_library(library)
        session.upload(library)
    device = session.device("vulkan", 0)
    machine = relax.VirtualMachine(session.load_module("network.so"), device)
    arguments = [tvm.runtime.tensor(array, device) for array in (feeds["image"], *imported.weights)]

    # Over RPC, inputs and outputs go through the virtual machine's stateful calls.
    machine.set_input("main", *arguments)
    machine.invoke_stateful("main")
    logits = machine.get_outputs("main").numpy()
    return logits, machine.time_evaluator("invoke_stateful", device, number=1, repeat=5)("main").median


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m examples.remote", description=__doc__)
    parser.add_argument("host", help="of the tracker")
    parser.add_argument("port", type=int)
    parser.add_argument("key", help="under which the device's server is registered")
    parser.add_argument("--profile", default="mobile")
    logits, seconds = run_remotely(**vars(parser.parse_args()))
    print(f"{logits}\n{1e3 * seconds:.2f} ms a run")

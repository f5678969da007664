"""Choose the passes yourself, build with `tvm.compile`, and run on TVM's virtual machine."""

import numpy as np
import tvm
from tvm import relax

import relax_passes as rp
from examples import network
from relax_passes.frontends.onnx import import_onnx
from targets import vulkan


def main() -> np.ndarray:
    onnx_model, feeds = network.build()
    imported = import_onnx(onnx_model)
    passes = tvm.transform.Sequential(
        [rp.FuseActivations(), rp.FoldBatchNorm(), rp.MergeConsecutivePads(), rp.FoldPads()]
    )
    target = vulkan.target()
    executable = tvm.compile(passes(imported.module), target, relax_pipeline=vulkan.pipeline(target))

    device = tvm.vulkan(0)
    machine = relax.VirtualMachine(executable, device)
    # The weights are the last parameters of `main`.
    arguments = [tvm.runtime.tensor(array, device) for array in (feeds["image"], *imported.weights)]
    return machine["main"](*arguments).numpy()


if __name__ == "__main__":
    print(main())

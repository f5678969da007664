"""`make demo`: one network through the passes and onto a Vulkan device, checked and timed."""

import sys
from collections import Counter
from functools import partial

import tvm

import relax_passes as rp
from examples import network
from relax_passes.frontends.onnx import import_onnx
from targets import vulkan
from targets.vulkan.api.model import open_model
from targets.vulkan.compiler.driver import compile_plan
from targets.vulkan.support.measure import TOLERANCE, interleave, relative_error
from targets.vulkan.tools.cli.display import print_table, progress
from targets.vulkan.tools.inspection.reference import run_reference

PASSES = {
    "FuseActivations": rp.FuseActivations(),
    "FoldBatchNorm": rp.FoldBatchNorm(),
    "MergeConsecutivePads": rp.MergeConsecutivePads(),
    "FoldPads": rp.FoldPads(),
    "SplitNonConstantPads": rp.SplitNonConstantPads(max_dims=2),
    "LiftTransformParams": rp.LiftTransformParams(),
}


def operators(mod: tvm.IRModule) -> Counter[str]:
    """The operators that run on every call."""
    values = [binding.value for block in mod["main"].body.blocks for binding in block.bindings]
    return Counter(value.op.name.rpartition(".")[2] for value in values if isinstance(value, tvm.relax.Call))


def listed(counts: Counter[str]) -> str:
    return ", ".join(name if count == 1 else f"{count} {name}" for name, count in counts.items()) or "-"


def show_passes(mod: tvm.IRModule) -> None:
    rows = []
    for name, transform in PASSES.items():
        before, mod = operators(mod), transform(mod)
        after = operators(mod)
        rows.append(
            (name, f"{before.total()} -> {after.total()}", listed(before - after), listed(after - before))
        )
    print_table(["pass", "operators", "taken out of the run", "put in"], rows)


def main() -> None:
    onnx_model, feeds = network.build()
    imported = import_onnx(onnx_model)
    print(f"\nA classifier of {len(onnx_model.graph.node)} ONNX operators goes through the passes:\n")
    show_passes(imported.module)

    vulkan.target()  # Says what to do if there is no device.
    device = vulkan.devices()[0]
    print(f"\nIt is compiled twice, and run on {device.name}, {device.driver}:\n", flush=True)
    with progress() as stage:
        stage("Compiling with our kernels")
        models = {"relax-vulkan": vulkan.compile(onnx_model)}
        stage("Compiling with TVM's own passes and dlight schedules")
        models["dlight baseline"] = open_model(*compile_plan(imported, device, baseline=True), 0)
        stage("Checking and timing")
        expected = run_reference(onnx_model, feeds)["logits"]
        errors = {
            name: relative_error(model.run(feeds)["logits"], expected) for name, model in models.items()
        }
        timings = interleave({name: partial(model.run, feeds) for name, model in models.items()}, runs=10)

    rows = [(name, f"{errors[name]:.1e}", timings[name]) for name in models]
    print_table(["", "error against ONNX Runtime", "median ms (range)"], rows)
    if max(errors.values()) > TOLERANCE:
        sys.exit(f"An error is above {TOLERANCE:g}.")
    speedup = timings["dlight baseline"].median_ms / timings["relax-vulkan"].median_ms
    print(f"\nrelax-vulkan runs at {speedup:.1f}x the speed of the baseline.")
    if device.device_class == "cpu" or device.driver.startswith("llvmpipe"):
        print("This device is a software driver, so its times say nothing about a GPU.")


if __name__ == "__main__":
    try:
        main()
    except vulkan.Error as error:
        sys.exit(f"error: {error}")

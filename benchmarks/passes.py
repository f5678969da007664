"""Each graph pass on and off, on a model that holds its pattern. Run `python -m benchmarks.passes`.

Bytes moved is the size of every tensor bound to every dispatch: what must cross memory at least once.
"""

import argparse
import re
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tvm

from benchmarks import command
from benchmarks.cases import Case, normal, small_case
from targets import vulkan
from targets.vulkan.api.functions import device_info
from targets.vulkan.api.model import open_model
from targets.vulkan.compiler.spirv.writer.disassembly import instructions
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.plan.steps import Plan
from targets.vulkan.runtime.inputs import convert_inputs
from targets.vulkan.runtime.model_file import ModelFile
from targets.vulkan.support.measure import TOLERANCE, interleave, largest_error
from targets.vulkan.tools.cli.display import print_table, progress
from targets.vulkan.tools.inspection.reference import run_reference

_NOISE = 1.1  # two runs of one plan differ by about this much


def cases() -> dict[str, Case]:
    rows, image = normal({"x": (512, 768)}), normal({"x": (1, 32, 56, 56)})
    numbers = {"half": 0.5, "one": 1, "two": 2, "three": 3, "root2": 2**0.5, "zero": 0, "slope": 0.1}
    numbers |= {"cubic": 0.044715, "scale": 0.7978846, "epsilon": 1e-5}
    tensors = {
        **{name: np.array(value, np.float32) for name, value in numbers.items()},
        **normal({"w": (32, 32, 3, 3), "c": (32,), "a": (32, 1, 1), "g": (768,), "u": (768, 768)}, 0.1),
        "variance": np.ones(32, np.float32),
        "slopes": np.full((32, 1, 1), 0.1, np.float32),
        "last": np.array([-1]),
        "pads": np.array([0, 0, 1, 1] * 2),
        "all_pads": np.array([0, 1, 1, 1] * 2),
    }

    def case(nodes: str, feeds: dict[str, np.ndarray] = rows) -> Case:
        words = set(re.findall(r"\w+", nodes))
        return small_case(nodes, feeds, {name: array for name, array in tensors.items() if name in words})

    gelu = "s = Add(e, one) h = Mul(x, half) y = Mul(h, s)"
    return {
        "FuseGeluExact": case(f"d = Div(x, root2) e = Erf(d) {gelu}"),
        "FuseGeluTanh": case(
            f"p = Pow(x, three) q = Mul(p, cubic) r = Add(x, q) t = Mul(r, scale) e = Tanh(t) {gelu}"
        ),
        "FuseLeakyRelu": case("s = Mul(x, slope) y = Max(s, x)"),
        "FusePRelu": case("n = Neg(x) m = Relu(n) s = Mul(m, a) p = Relu(x) y = Add(s, p)", image),
        "PReluToLeakyRelu": case("y = PRelu(x, slopes)", image),
        "FuseSilu": case("s = Sigmoid(x) y = Mul(x, s)"),
        "FuseSoftplus": case("e = Exp(x) s = Add(e, one) y = Log(s)"),
        "FuseNorms": case(
            "m = ReduceMean(x, last) d = Sub(x, m) p = Pow(d, two) v = ReduceMean(p, last) "
            "e = Add(v, epsilon) s = Sqrt(e) n = Div(d, s) t = Mul(n, g) y = Add(t, g)"
        ),
        "FuseAttention": case(
            "t = Transpose<perm = [0, 1, 3, 2]>(k) p = MatMul(q, t) "
            "s = Mul(p, slope) e = Softmax(s) y = MatMul(e, v)",
            normal(dict.fromkeys("qkv", (1, 12, 128, 64))),
        ),
        "FoldBatchNorm": case("t = Conv(x, w) y = BatchNormalization(t, c, c, c, variance)", image),
        "MergeConsecutivePads": case(
            'p = Pad<mode = "edge">(x, pads) y = Pad<mode = "edge">(p, pads)', image
        ),
        "FoldPads": case("p = Pad(x, pads) y = Conv(p, w)", image),
        "SplitNonConstantPads": case('y = Pad<mode = "edge">(x, all_pads)', image),
        "LiftTransformParams": case(
            "t = Transpose(u) s = Mul(t, g) y = MatMul(x, s)", normal({"x": (16, 768)})
        ),
    }


def measure(name: str, case: Case, device: DeviceInfo, index: int, runs: int) -> dict[str, dict[str, Any]]:
    """The figures with the pass `name` "on" and "off"."""
    expected = run_reference(case.model, case.feeds)
    results, calls = {}, {}
    for state, disabled in (("off", [name]), ("on", [])):
        with tvm.transform.PassContext(disabled_pass=disabled):
            plan, weights = case.compile(device)
        calls[state] = partial(open_model(plan, weights, index).run, case.feeds)
        error = largest_error(calls[state](), expected)
        if error > TOLERANCE:
            raise vulkan.Error(f"With {name} {state}, the error against ONNX Runtime is {error:.1e}.")
        results[state] = {**_counts(plan, weights, case.feeds, vulkan.devices()[index]), "error": error}
    return {state: results[state] | asdict(timing) for state, timing in interleave(calls, runs).items()}


def _counts(
    plan: Plan, weights: dict[str, np.ndarray], feeds: dict[str, np.ndarray], device: DeviceInfo
) -> dict[str, int]:
    launches = ModelFile.of({"main": (plan, weights)}).trace(convert_inputs(plan.inputs, feeds), device)
    return {
        "dispatches": len(launches),
        "instructions": sum(1 for kernel in plan.kernels for _ in instructions(kernel.spirv)),
        "bytes": sum(size for launch in launches for size in launch.tensor_bytes),
    }


def _verdict(off: dict[str, Any], on: dict[str, Any]) -> str:
    """A difference in time counts if both the medians and the best runs show it."""
    low, high = sorted(off[key] / on[key] for key in ("median_ms", "min_ms"))
    if low > _NOISE:
        return f"{low:.1f}x faster"
    if high < 1 / _NOISE:
        return f"{1 / high:.1f}x slower"
    fewer = [key for key in ("dispatches", "bytes", "instructions") if on[key] < 0.95 * off[key]]
    return f"same time, fewer {' and '.join(fewer)}" if fewer else "no gain"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run only the passes whose names hold one of these words")
    parser.add_argument("--runs", type=command.count, default=31)
    parser.add_argument("--device", type=int, default=0)
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    arguments = parser.parse_args()
    every, results = cases(), {}
    chosen, device = command.choose(parser, every, arguments.only), device_info(arguments.device)
    with progress() as stage:
        for name in chosen:
            stage(f"Measuring {name}")
            results[name] = measure(name, every[name], device, arguments.device, arguments.runs)

    columns = {
        "dispatches": lambda result: f"{result['dispatches']}",
        "SPIR-V instructions": lambda result: f"{result['instructions']}",
        "MB moved": lambda result: f"{result['bytes'] / 1e6:.1f}",
        "ms": lambda result: f"{result['median_ms']:.2f}",
        "error": lambda result: f"{result['error']:.0e}",
    }
    rows = [
        [name, *(f"{show(r['off'])} -> {show(r['on'])}" for show in columns.values()), _verdict(**r)]
        for name, r in results.items()
    ]
    print_table(["pass, off -> on", *columns, ""], rows)
    print(f"Medians of {arguments.runs} interleaved runs on {device.name}, {device.driver}")
    command.write_results(arguments.json, device, results=results)


if __name__ == "__main__":
    command.run(main)

"""What a real GPU compiler makes of our kernels: RADV builds them for an AMD chip that need not be there.

Nothing runs. It exits with 1 if a kernel spills registers.
"""

import argparse
import os
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks import command, kernels, models
from targets import vulkan
from targets.vulkan import runtime
from targets.vulkan.device.info import DeviceClass
from targets.vulkan.plan.kernel import Kernel
from targets.vulkan.plan.request import Precision
from targets.vulkan.tools.cli.display import print_table, progress

_FMA = re.compile(r"v_(pk_|dual_)?(fma|mac|mad)\w*_f(16|32)|v_fma_mix_")
_MULTIPLY_ADDS_PER_WMMA = 16 * 16 * 16


@dataclass(frozen=True)
class Loop:
    """A loop's instructions, each as a list of words."""

    code: list[list[str]]

    @property
    def products(self) -> list[int]:
        """The positions of the tensor-core instructions or, if there are none, of the FMAs."""
        wmma = [i for i, words in enumerate(self.code) if words[0].startswith("v_wmma")]
        return wmma or [i for i, words in enumerate(self.code) if _FMA.match(words[0])]

    def multiply_adds(self, subgroup_size: int) -> int:
        on_tensor_cores = any(words[0].startswith("v_wmma") for words in self.code)
        return len(self.products) * (_MULTIPLY_ADDS_PER_WMMA if on_tensor_cores else subgroup_size)

    @property
    def prefetched_share(self) -> float:
        """The share of the products between the first load from device memory and the first wait for one."""
        loads = [
            i for i, words in enumerate(self.code) if words[0].startswith(("buffer_load", "global_load"))
        ]
        if not loads:
            return 0
        waits = (i for i, words in enumerate(self.code) if i > loads[0] and "vmcnt" in " ".join(words))
        end = next(waits, len(self.code))
        return sum(loads[0] < i < end for i in self.products) / len(self.products)


def main_loop(assembly: str) -> Loop | None:
    """Among the loops with products that hold no other such loop, the one with the most multiply-adds."""
    labels: dict[str, int] = {}
    code: list[list[str]] = []
    spans: list[range] = []
    for line in assembly.splitlines():
        words = line.partition(";")[0].split()
        if words and words[0].endswith(":"):
            labels[words[0][:-1]] = len(code)
        elif words:
            code.append(words)
            if "branch" in words[0] and words[-1] in labels and Loop(code[labels[words[-1]] :]).products:
                spans.append(range(labels[words[-1]], len(code)))
    innermost = [a for a in spans if not any(b.start > a.start and b.stop <= a.stop for b in spans)]
    loops = [Loop(code[span.start : span.stop]) for span in innermost]
    return max(loops, key=lambda loop: (loop.multiply_adds(1), len(loop.code)), default=None)


def describe(device: runtime.Device, kernel: Kernel) -> dict[str, Any]:
    statistics, listings = device.inspect(kernel)
    loop, subgroup_size = main_loop(listings["Assembly"]), kernel.subgroup_size or device.info.subgroup_size
    return {
        "kernel": kernel.name,
        "registers": statistics["VGPRs"],
        "spills": statistics["Spilled VGPRs"] + statistics["Spilled SGPRs"],
        "scratch_bytes": statistics["Scratch size"],
        "shared_bytes": statistics["LDS size"],
        "subgroups_per_simd": statistics["Subgroups per SIMD"],
        "instructions": statistics["Instructions"],
        "loop_instructions": len(loop.code) if loop else 0,
        "loop_fma_share": loop and round(len(loop.products) / len(loop.code), 3),
        "loop_density": loop and round(loop.multiply_adds(subgroup_size) / len(loop.code), 1),
        "loop_prefetched_share": loop and round(loop.prefetched_share, 2),
    }


def open_null_device(family: str) -> runtime.Device:
    """This must be the process's first use of Vulkan. `scripts/with-driver radv` chooses a recent RADV."""
    if "radeon_icd" not in os.environ.get("VK_DRIVER_FILES", ""):
        manifests = sorted(Path("/usr/share/vulkan/icd.d").glob("radeon_icd*.json"))
        if not manifests:
            raise vulkan.DeviceError("RADV is not installed. Run this through `scripts/with-driver radv`.")
        os.environ["VK_DRIVER_FILES"] = os.pathsep.join(map(str, manifests))
    os.environ["RADV_FORCE_FAMILY"] = family
    return runtime.open_device()


def main() -> None:
    cases = kernels.CASES | models.CASES
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="words from the names of kernel and model cases")
    parser.add_argument("--family", default="navi31", help="such as navi31, navi21 or vega10")
    parser.add_argument("--cores", type=command.count, default=84, help="the stand-in reports none")
    parser.add_argument("--precision", type=Precision, default=Precision.FP32)
    parser.add_argument("--configs", choices=[c.value for c in DeviceClass], default="desktop")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    arguments = parser.parse_args()
    chosen = command.choose(parser, cases, arguments.only or kernels.CASES)
    device = open_null_device(arguments.family)
    info = replace(device.info, device_class=DeviceClass(arguments.configs), cores=arguments.cores)

    results = {}
    with progress() as stage:
        for name in chosen:
            stage(f"Compiling {name}")
            plan, _ = cases[name]().compile(info, precision=arguments.precision)
            results[name] = [describe(device, kernel) for kernel in plan.kernels]
    entries = [{"case": name} | entry for name, case in results.items() for entry in case]
    rows = [["-" if value is None else value for value in entry.values()] for entry in entries]
    print_table([key.replace("_", " ") for key in entries[0]], rows)
    print(f"Built, not run, for {info.name} by {info.driver}")
    command.write_results(arguments.json, info, results=results)
    sys.exit(any(entry["spills"] or entry["scratch_bytes"] for entry in entries))


if __name__ == "__main__":
    command.run(main)

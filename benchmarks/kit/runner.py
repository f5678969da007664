"""Checks and times the plans of this kit on a Vulkan device, and writes one results file.

It needs Python, NumPy and a Vulkan driver. The kit's builder copies it there as run.py.
"""

import argparse
import json
import os
import platform
import sys
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

KIT = Path(__file__).resolve().parent
KIT_VERSION = 1
SAMPLE_SIZE = 8192

if __name__ == "__main__":
    sys.path.insert(0, str(KIT / "lib"))
    # If PyTorch is installed, tvm-ffi would otherwise compile an extension for it.
    os.environ["TVM_FFI_DISABLE_TORCH_C_DLPACK"] = "1"

from targets import vulkan  # noqa: E402
from targets.vulkan.api import device_info  # noqa: E402
from targets.vulkan.measure import TOLERANCE, interleave, json_number, relative_error, seconds_of  # noqa: E402
from targets.vulkan.model import open_model  # noqa: E402
from targets.vulkan.plan.file import read_model  # noqa: E402


def stand_ins(recipes: dict[str, dict[str, Any]]) -> dict[str, np.ndarray]:
    """Seeded numbers in the place of arrays that are too large to carry."""
    # Unlike NumPy's newer generators, this one gives the same numbers in every version.
    generator = np.random.RandomState(0)
    return {
        name: generator.normal(recipe["mean"], recipe["deviation"], recipe["shape"]).astype(recipe["dtype"])
        for name, recipe in recipes.items()
    }


def sample(array: np.ndarray) -> np.ndarray:
    if array.size <= SAMPLE_SIZE:
        return array
    return array.ravel()[np.random.RandomState(0).randint(array.size, size=SAMPLE_SIZE)]


def _arrays(path: Path) -> list[np.ndarray]:
    with np.load(path) as archive:
        return list(archive.values())


def run_case(case: dict[str, Any], device: int, runs: int) -> dict[str, dict[str, Any]]:
    carried = zip(case["carried_inputs"], _arrays(KIT / case["inputs"]), strict=True)
    feeds = dict(carried) | stand_ins(case["made_up_inputs"])
    results: dict[str, dict[str, Any]] = {}
    calls = {}
    for name, variant in case["variants"].items():
        try:
            plan, weights = read_model(KIT / variant["plan"])
            model = open_model(plan, weights | stand_ins(variant["made_up_weights"]), device)
            call = partial(model.run, feeds)
            first_ms = 1e3 * seconds_of(call)
            expected = _arrays(KIT / variant["expected"])
            # Several times, because a race shows only now and then.
            answers = [zip(call().values(), expected, strict=True) for _ in range(min(runs, 3))]
            error = max(relative_error(sample(got), wanted) for answer in answers for got, wanted in answer)
        except vulkan.Error as failure:
            status = "unsupported" if isinstance(failure, vulkan.UnsupportedError) else "failed"
            results[name] = {"status": status, "message": str(failure)}
            continue
        status = "passed" if error <= TOLERANCE else "wrong"
        results[name] = {"status": status, "error": json_number(error), "reference": variant["reference"]}
        if status == "passed" and case["timed"]:
            results[name] |= {"first_ms": first_ms, "dispatches": _dispatches(model, feeds)}
            calls[name] = call
    for name, timing in interleave(calls, runs).items():
        results[name] |= asdict(timing)
    return results


def _dispatches(model: vulkan.Model, feeds: dict[str, np.ndarray]) -> list[dict[str, Any]] | None:
    try:
        return [{"kernel": entry.kernel, "ms": 1e3 * entry.seconds} for entry in model._dispatch_times(feeds)]
    except vulkan.UnsupportedError:  # The device has no timestamps.
        return None


def _summary(result: dict[str, Any]) -> str:
    return f"{result['median_ms']:.2f} ms" if "median_ms" in result else result["status"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=int, default=0, help="0 is the best one")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--budget", type=float, default=480, help="seconds after which no new case starts")
    parser.add_argument("--output", type=Path, default=Path("results.json"))
    arguments = parser.parse_args()
    manifest = json.loads((KIT / "manifest.json").read_text())
    device = device_info(arguments.device)
    print(f"{device.name}, {device.driver}")

    results: dict[str, dict[str, dict[str, Any]]] = {}
    report = {
        "version": KIT_VERSION,
        "device": device.to_json(),
        "host": platform.platform(),
        "results": results,
    }
    deadline = time.monotonic() + arguments.budget
    for name, case in manifest["cases"].items():
        if time.monotonic() < deadline:
            results[name] = run_case(case, arguments.device, max(arguments.runs, 1))
        else:
            results[name] = {variant: {"status": "out of time"} for variant in case["variants"]}
        print(
            f"{name:32}", *(f"{v}: {_summary(result):12}" for v, result in results[name].items()), flush=True
        )
        # After every case, so that a driver that crashes leaves the results so far.
        arguments.output.write_text(json.dumps(report, indent=1))

    statuses = [result["status"] for case in results.values() for result in case.values()]
    print(", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses)))
    print(f"Wrote {arguments.output}")
    sys.exit(int("wrong" in statuses or "failed" in statuses or "passed" not in statuses))


if __name__ == "__main__":
    try:
        main()
    except vulkan.Error as error:
        sys.exit(f"error: {error}")

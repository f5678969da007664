"""Checks and times the plans of this kit on a Vulkan device, and writes the results and tuning records.

It needs Python, NumPy and a Vulkan driver. It also times the models beside ncnn, which the kit carries, and
beside PyTorch if that is installed and has CUDA. The kit's builder copies it there as run.py.
"""

import argparse
import gzip
import json
import os
import platform
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

KIT = Path(__file__).resolve().parent
KIT_VERSION = 2
# How often an answer is compared, because a race or a driver's fault shows only now and then.
CHECK_REPEATS = 20
TIMED_REPEATS = 3
PEERS = ["ncnn", "pytorch"]

if __name__ == "__main__":
    sys.path.insert(0, str(KIT / "lib"))

from benchmarks.kit.comparison import Contest  # noqa: E402
from benchmarks.kit.ncnn_runner import Ncnn  # noqa: E402
from benchmarks.kit.peer import Peer  # noqa: E402
from benchmarks.kit.recipes import sample, stand_ins  # noqa: E402
from benchmarks.kit.standings import format_standings  # noqa: E402
from benchmarks.kit.torch_runner import Torch  # noqa: E402
from targets import vulkan  # noqa: E402
from targets.vulkan.api.functions import device_info  # noqa: E402
from targets.vulkan.api.model import open_model  # noqa: E402
from targets.vulkan.device import records  # noqa: E402
from targets.vulkan.plan.steps import Plan  # noqa: E402
from targets.vulkan.runtime.model_file import ModelFile  # noqa: E402
from targets.vulkan.support.measure import (  # noqa: E402
    interleave,
    is_gain,
    json_number,
    race,
    relative_error,
    seconds_of,
)


def _arrays(path: Path) -> list[np.ndarray]:
    with np.load(path) as archive:
        return list(archive.values())


def read_packed(path: Path) -> tuple[Plan, dict[str, np.ndarray]]:
    return ModelFile.from_pieces([gzip.decompress(path.read_bytes())], str(path)).compiled()


def _failure(error: vulkan.Error) -> dict[str, Any]:
    status = "unsupported" if isinstance(error, vulkan.UnsupportedError) else "failed"
    return {"status": status, "message": str(error)}


def _verdict(errors: list[float], tolerance: float) -> dict[str, Any]:
    """`errors` has one entry for each run."""
    wrong = sum(error > tolerance for error in errors)
    status = "wrong" if wrong else "passed"
    return {"status": status, "error": json_number(max(errors)), "checked": len(errors), "wrong": wrong}


def _largest_error(outputs: dict[str, np.ndarray], expected: list[np.ndarray]) -> float:
    return max(relative_error(sample(a), b) for a, b in zip(outputs.values(), expected, strict=True))


def feeds_of(case: dict[str, Any], kit: Path = KIT) -> dict[str, np.ndarray]:
    carried = zip(case["carried_inputs"], _arrays(kit / case["inputs"]), strict=True)
    return dict(carried) | stand_ins(case["made_up_inputs"])


def _open_variant(variant: dict[str, Any], device: int) -> vulkan.Model:
    plan, weights = read_packed(KIT / variant["plan"])
    return open_model(plan, weights | stand_ins(variant["made_up_weights"]), device)


def run_case(case: dict[str, Any], device: int, runs: int) -> dict[str, dict[str, Any]]:
    feeds = feeds_of(case)
    results: dict[str, dict[str, Any]] = {}
    calls = {}
    for name, variant in case["variants"].items():
        try:
            model = _open_variant(variant, device)
            call = partial(model.run, feeds)
            first_ms = 1e3 * seconds_of(call)
            expected = _arrays(KIT / variant["expected"])
            repeats = TIMED_REPEATS if case["timed"] else CHECK_REPEATS
            errors = [_largest_error(call(), expected) for _ in range(repeats)]
        except vulkan.Error as failure:
            results[name] = _failure(failure)
            continue
        results[name] = _verdict(errors, variant["tolerance"]) | {"reference": variant["reference"]}
        if results[name]["status"] == "passed" and case["timed"]:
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


def run_peers(
    manifest: dict[str, Any], report: dict[str, Any], arguments: argparse.Namespace, deadline: float
) -> None:
    """Adds `peers` and `comparisons` to the report, which is written again after each comparison."""
    with tempfile.TemporaryDirectory() as scratch:
        peers: dict[str, Peer] = {
            "ncnn": Ncnn(KIT, Path(scratch)),
            "pytorch": Torch(on_cpu=arguments.torch_device == "cpu"),
        }
        contest = Contest(KIT, peers, report["device"]["name"], max(arguments.runs, 1), deadline)
        report["peers"] = contest.probe(arguments.peers)
        for name, comparison in manifest["comparisons"].items():
            case = manifest["cases"][name]
            feeds = feeds_of(case)
            ours: dict[str, Callable[[], vulkan.Model]] = {
                key: partial(_open_variant, variant, arguments.device)
                for key, variant in case["variants"].items()
            }
            for precision in comparison["variants"]:
                print(f"Comparing {name} in {precision}", flush=True)
                standing = contest.compare(comparison, precision, feeds, report["results"][name], ours)
                report["comparisons"].setdefault(name, {})[precision] = standing
                arguments.output.write_text(json.dumps(report, indent=1))


def run_sweep(sweep: dict[str, Any], device: int, runs: int, deadline: float) -> list[dict[str, Any]]:
    """A result for each config of one kernel. The first is the default, which the others are held to."""
    results = [{"config": trial["config"], "status": "out of time"} for trial in sweep["trials"]]
    if time.monotonic() >= deadline:
        return results
    try:
        plan, weights = read_packed(KIT / sweep["trials"][0]["plan"])
        weights |= stand_ins(sweep["made_up_weights"])
        default = open_model(plan, weights, device)
        expected = default.run({})["result"]
    except vulkan.Error as failure:
        return [result | _failure(failure) for result in results]
    for trial, result in zip(sweep["trials"], results, strict=True):
        if time.monotonic() >= deadline:
            break
        try:
            model = open_model(read_packed(KIT / trial["plan"])[0], weights, device)
            errors = [relative_error(model.run({})["result"], expected) for _ in range(TIMED_REPEATS)]
            result |= _verdict(errors, sweep["tolerance"])
            if result["status"] == "passed":
                times = race(partial(_device_ms, model), partial(_device_ms, default), runs)
                result["ms"], result["default_ms"] = times
                result["gflops"] = sweep["flops"] / times[0] / 1e6 if times[0] else None
        except vulkan.Error as failure:
            result |= _failure(failure)
    return results


def _device_ms(model: vulkan.Model) -> float:
    return 1e3 * sum(entry.seconds for entry in model._dispatch_times({}))


def winner(results: list[dict[str, Any]]) -> dict[str, Any] | None:
    """The result to record. There is none unless the default ran and agreed with itself."""
    default, *others = results
    if default["status"] != "passed":
        return None
    faster = [r for r in others if r["status"] == "passed" and is_gain(r["ms"], r["default_ms"])]
    return min(faster, key=lambda result: result["ms"] / result["default_ms"], default=default)


def _tally(statuses: list[str]) -> str:
    return ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))


def _summary(result: dict[str, Any]) -> str:
    return f"{result['median_ms']:.2f} ms" if "median_ms" in result else result["status"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=int, default=0, help="0 is the best one")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument(
        "--budget", type=float, default=480, help="seconds after which no case, peer or config starts"
    )
    parser.add_argument("--output", type=Path, default=Path("results.json"))
    parser.add_argument("--tuning", type=Path, default=Path("tuning"), help="the folder for tuning records")
    parser.add_argument(
        "--peers", nargs="*", choices=PEERS, default=PEERS, help="the peers to run; name none to run none"
    )
    parser.add_argument(
        "--torch-device", choices=["cuda", "cpu"], default="cuda", help="times on the CPU are not compared"
    )
    arguments = parser.parse_args()
    os.environ["RELAX_VULKAN_TUNING"] = str(arguments.tuning.resolve())
    runs = max(arguments.runs, 1)
    manifest = json.loads((KIT / "manifest.json").read_text())
    device = device_info(arguments.device)
    print(f"{device.name}, {device.driver}")

    results: dict[str, dict[str, dict[str, Any]]] = {}
    sweeps: dict[str, list[dict[str, Any]]] = {}
    report = {
        "version": KIT_VERSION,
        "device": device.to_json(),
        "host": platform.platform(),
        "results": results,
        "sweeps": sweeps,
        "peers": {},
        "comparisons": {},
    }
    deadline = time.monotonic() + arguments.budget
    for name, case in manifest["cases"].items():
        if time.monotonic() < deadline:
            results[name] = run_case(case, arguments.device, runs)
        else:
            results[name] = {variant: {"status": "out of time"} for variant in case["variants"]}
        print(
            f"{name:32}", *(f"{v}: {_summary(result):12}" for v, result in results[name].items()), flush=True
        )
        # After every case, so that a driver that crashes leaves the results so far.
        arguments.output.write_text(json.dumps(report, indent=1))

    if manifest["comparisons"]:
        run_peers(manifest, report, arguments, deadline)

    statuses = [result["status"] for case in results.values() for result in case.values()]
    for signature, sweep in manifest["sweeps"].items():
        sweeps[signature] = run_sweep(sweep, arguments.device, runs, deadline)
        arguments.output.write_text(json.dumps(report, indent=1))
        outcomes = [result["status"] for result in sweeps[signature]]
        statuses += outcomes
        line = f"{signature}: {_tally(outcomes)}"
        if best := winner(sweeps[signature]):
            records.store(device, {signature: best["config"]})
            line += f"; recorded {best['ms']:.3f} ms, default {best['default_ms']:.3f} ms"
        print(line, flush=True)

    if manifest["comparisons"]:
        print(format_standings(report))
    print(_tally(statuses))
    if any(map(winner, sweeps.values())):
        print(f"Wrote {records.path_for(device)}")
    print(f"Wrote {arguments.output}")
    sys.exit(int("wrong" in statuses or "failed" in statuses or "passed" not in statuses))


if __name__ == "__main__":
    try:
        main()
    except vulkan.Error as error:
        sys.exit(f"error: {error}")

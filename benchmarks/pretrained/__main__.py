"""Runs the pretrained models, each in a process of its own, and prints their errors."""

import argparse
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

from benchmarks import command
from benchmarks.pretrained.cases import FORMATS, outcome
from benchmarks.pretrained.models import MODELS
from targets import vulkan
from targets.vulkan.support.measure import TOLERANCE
from targets.vulkan.tools.cli.display import note, print_table


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pretrained", description=__doc__)
    parser.add_argument(
        "words", nargs="*", help="run only the cases, such as gpt2.onnx, that start or end so"
    )
    parser.add_argument(
        "--json", type=Path, help="keep the results here, and skip the cases that it has as passed"
    )
    arguments = parser.parse_args()
    words = tuple(arguments.words or [""])
    every = [f"{name}.{form}" for name in MODELS for form in FORMATS]
    cases = [case for case in every if case.startswith(words) or case.endswith(words)]
    if not cases:
        parser.error(f"no case has such a name. They are: {', '.join(every)}")

    device = vulkan.devices()[0]
    results = _earlier_results(arguments.json, command.results_header(device))
    for case in cases:
        if not _has_passed(results.get(case, {})):
            note(f"Running {case}")
            results[case] = _run_alone(case)
            command.write_results(arguments.json, device, results=results)

    print_table(
        ["case", "error", "operations", "compile s", "run ms", ""], (_row(c, results[c]) for c in cases)
    )
    passed = sum(_has_passed(results[case]) for case in cases)
    print(f"{passed} of {len(cases)} match PyTorch within {TOLERANCE:g} on {device.name}, {device.driver}")
    sys.exit(passed < len(cases))


def _earlier_results(path: Path | None, header: dict[str, Any]) -> dict[str, Any]:
    if path is None or not path.exists():
        return {}
    stored = json.loads(path.read_text())
    if any(stored.get(key) != value for key, value in header.items()):
        sys.exit(f"{path} holds the results of another device or version. Name another file.")
    return stored["results"]


def _run_alone(case: str) -> dict[str, Any]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(outcome, *case.split(".")).result()
        except BrokenProcessPool:
            return {"failure": "Its process ended abruptly. It may have run out of memory."}


def _has_passed(result: dict[str, Any]) -> bool:
    return "error" in result and result["error"] <= TOLERANCE


def _row(case: str, result: dict[str, Any]) -> list[object]:
    if "failure" in result:
        return [case, "", "", "", "", result["failure"]]
    times = [f"{result[key]:.0f}" for key in ("compile_s", "run_ms")]
    return [
        case,
        f"{result['error']:.1e}",
        result["operations"],
        *times,
        "ok" if _has_passed(result) else "FAILED",
    ]


if __name__ == "__main__":
    command.run(main)

"""Times our kernels beside the dlight baseline. Both go through the same plan, runtime and replay."""

import argparse
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any

from benchmarks import command
from benchmarks.cases import Case
from targets import vulkan
from targets.vulkan.api.functions import device_info
from targets.vulkan.api.model import open_model
from targets.vulkan.device.info import DeviceClass, DeviceInfo
from targets.vulkan.plan.request import Precision
from targets.vulkan.support.measure import (
    TOLERANCE,
    cosine_similarity,
    interleave,
    relative_error,
    seconds_of,
)
from targets.vulkan.tools.cli.display import print_table, progress
from targets.vulkan.tools.inspection.reference import run_reference

OURS, BASELINE = "relax-vulkan", "dlight"
# The least cosine similarity with the float32 reference at which a narrow precision counts as right.
_SIMILARITY = {p: {None: 0.999, 8: 0.99, 4: 0.8}[p.weight_bits] for p in Precision if p != Precision.FP32}


def _contender(precision: Precision) -> str:
    return OURS if precision == Precision.FP32 else f"{OURS} {precision.value}"


def measure(
    case: Case, device: DeviceInfo, index: int, runs: int, narrow: Sequence[Precision] = ()
) -> dict[str, dict[str, Any]]:
    """For each contender its figures, or under "failure" why it has none. A wrong answer is not timed."""
    expected = run_reference(case.model, case.feeds)
    results: dict[str, dict[str, Any]] = {}
    calls = {}
    contenders = {OURS: Precision.FP32, BASELINE: Precision.FP32} | {_contender(p): p for p in narrow}
    for name, precision in contenders.items():
        try:
            start = time.perf_counter()
            model = open_model(*case.compile(device, name == BASELINE, precision), index)
            compile_s = time.perf_counter() - start
            call = partial(model.run, case.feeds)
            first_ms = 1e3 * seconds_of(call)
            pairs = [(array, expected[output]) for output, array in call().items()]
        except vulkan.Error as failure:
            results[name] = {"failure": str(failure)}
            continue
        error, similarity = max(starmap(relative_error, pairs)), min(starmap(cosine_similarity, pairs))
        if not (similarity >= _SIMILARITY[precision] if precision in _SIMILARITY else error <= TOLERANCE):
            results[name] = {"failure": f"wrong answer: the error against ONNX Runtime is {error:.1e}"}
            continue
        dispatches = len(model._dispatch_times(case.feeds))
        results[name] = {
            "error": error,
            "similarity": similarity,
            "weight_bytes": model._memory().weights,
            "compile_s": compile_s,
            "first_ms": first_ms,
            "dispatches": dispatches,
        }
        calls[name] = call
    for name, timing in interleave(calls, runs).items():
        results[name] |= asdict(timing)
    return results


def _row(name: str, entry: Mapping[str, Any]) -> list[str]:
    ours, baseline = entry[OURS], entry[BASELINE]
    times = [
        "failed" if "failure" in result else "{median_ms:.2f} ({min_ms:.2f}-{max_ms:.2f})".format(**result)
        for result in (ours, baseline)
    ]
    if "failure" in ours:
        return [name, *times]
    return [
        name,
        *times,
        "" if "failure" in baseline else f"{baseline['median_ms'] / ours['median_ms']:.1f}x",
        f"{entry['flops'] / ours['median_ms'] / 1e6:.1f}" if entry["flops"] else "",
        f"{ours['dispatches']} / {baseline.get('dispatches', '-')}",
        f"{ours['error']:.0e}",
    ]


def _print_precisions(results: Mapping[str, Mapping[str, Any]], narrow: Sequence[Precision]) -> None:
    rows = [
        [
            name,
            precision.value,
            f"{r['median_ms']:.2f}",
            f"{r['weight_bytes'] / 1e6:.1f}",
            f"{r['similarity']:.6f}",
        ]
        for name, entry in results.items()
        for precision in dict.fromkeys((Precision.FP32, *narrow))
        if "failure" not in (r := entry[_contender(precision)])
    ]
    print_table(["", "precision", "ms", "weights MB", "cosine similarity"], rows)


def main(
    cases: Mapping[str, Callable[[], Case]],
    description: str | None,
    runs: int,
    narrow: Sequence[Precision] = (),
) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("only", nargs="*", help="run only the cases whose names hold one of these words")
    parser.add_argument("--runs", type=command.count, default=runs)
    parser.add_argument("--device", type=int, default=0)
    parser.add_argument(
        "--configs", choices=[c.value for c in DeviceClass], help="another class's kernel configs"
    )
    parser.add_argument(
        "--precisions", nargs="*", type=Precision, default=narrow, help="also run these, such as fp16 or int4"
    )
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    arguments = parser.parse_args()
    chosen, device = command.choose(parser, cases, arguments.only), device_info(arguments.device)
    device = replace(device, device_class=DeviceClass(arguments.configs or device.device_class))

    results: dict[str, dict[str, Any]] = {}
    with progress() as stage:
        for name in chosen:
            stage(f"Measuring {name}")
            case = cases[name]()
            results[name] = {
                "flops": case.flops,
                **measure(case, device, arguments.device, arguments.runs, arguments.precisions),
            }

    headers = ["", f"{OURS} ms", f"{BASELINE} ms", "speed-up", "GFLOP/s", "dispatches", "error"]
    print_table(headers, [_row(name, entry) for name, entry in results.items()])
    if arguments.precisions:
        _print_precisions(results, arguments.precisions)
    print(f"Median (range) of {arguments.runs} interleaved runs on {device.name}, {device.driver}")
    for name, entry in results.items():
        for contender in (OURS, BASELINE, *map(_contender, arguments.precisions)):
            if "failure" in entry[contender]:
                print(f"{name}, {contender}: {entry[contender]['failure']}")
    command.write_results(arguments.json, device, configs=device.device_class.value, results=results)
    if any("failure" in entry[OURS] for entry in results.values()):
        sys.exit(1)

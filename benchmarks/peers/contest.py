"""One workload through several engines: convert, check the answer, then time them in turns."""

import hashlib
import inspect
import json
import statistics
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.networks import cached
from benchmarks.peers.process import Failure, Process
from benchmarks.peers.workload import Engine, Workload
from targets.vulkan.measure import relative_error
from targets.vulkan.reference import run_reference

Figures = dict[str, Any]


def compare(
    workload: Workload,
    engines: Mapping[str, Engine],
    runs: int,
    timeout: float,
    progress: Callable[[str], None],
) -> dict[str, Figures]:
    """For each engine its figures, or under "failure" why it has none. A wrong answer is not timed."""
    expected = list(run_reference(workload.path, workload.feeds).values())
    results: dict[str, Figures] = {}
    running: dict[str, Process] = {}
    with ExitStack() as stack:
        for name, engine in engines.items():
            progress(f"{workload.name}: preparing {name}")
            try:
                folder = _converted(workload, engine, timeout, stack)
                process = Process(timeout, engine.load, workload.feeds, folder)
                stack.callback(process.close)
                seconds, outputs = process.call(wants_result=True)
                # The second answer too: it is the first that comes from a replay or a reused buffer.
                error = max(_error(each, expected) for each in (outputs, process.call(wants_result=True)[1]))
                if error > engine.tolerance:
                    raise Failure(f"wrong answer: the error against ONNX Runtime is {error:.1e}")
            except Failure as failure:
                results[name] = {"failure": str(failure)}
                continue
            compiling = json.loads((folder / "compiling.json").read_text())
            results[name] = {"error": error, "first_ms": 1e3 * (process.start_seconds + seconds), **compiling}
            running[name] = process

        progress(f"{workload.name}: timing")
        samples: dict[str, list[float]] = {name: [] for name in running}
        for _ in range(runs):
            for name, process in list(running.items()):
                try:
                    samples[name].append(1e3 * process.call()[0])
                except Failure as failure:
                    results[name] = {"failure": str(failure)}
                    del running[name]
        for name, process in running.items():
            ms = samples[name]
            results[name] |= {"median_ms": statistics.median(ms), "min_ms": min(ms), "max_ms": max(ms)}
            results[name]["peak_bytes"] = process.peak_bytes
    return results


def versions(engine: Engine) -> dict[str, str]:
    try:
        return {package: version(package) for package in engine.packages}
    except PackageNotFoundError as error:
        raise Failure(f"{error.name} is not installed; install the extra `bench`") from error


def _converted(workload: Workload, engine: Engine, timeout: float, stack: ExitStack) -> Path:
    def convert(folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        process = Process(timeout, engine.convert, workload, folder)
        process.close()
        (folder / "compiling.json").write_text(json.dumps({"compile_s": process.start_seconds}))

    if not engine.packages:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        convert(folder)
        return folder
    key = hashlib.sha256(repr(versions(engine)).encode())
    for content in (workload.path.read_bytes(), Path(inspect.getfile(engine.convert)).read_bytes()):
        key.update(content)
    for array in workload.feeds.values():
        key.update(repr(array.shape).encode() + array.tobytes())
    return cached(f"peers/{engine.packages[-1]}-{key.hexdigest()[:16]}", convert)


def _error(outputs: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """Some engines drop the batch axis."""
    if [output.size for output in outputs] != [array.size for array in expected]:
        return float("inf")
    return max(relative_error(a.reshape(b.shape), b) for a, b in zip(outputs, expected, strict=True))

"""One workload through several engines: convert, check the answer, then take interleaved timed samples."""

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
from benchmarks.peers.sampling import warm_sample
from benchmarks.peers.workload import Engine, Workload
from targets.vulkan.support.measure import relative_error
from targets.vulkan.tools.inspection.reference import run_reference

Figures = dict[str, Any]
_WARMING_SECONDS = 1.0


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
                running[name], results[name] = _started(workload, engine, expected, timeout, stack)
            except Failure as failure:
                results[name] = {"failure": str(failure)}

        progress(f"{workload.name}: timing")
        samples: dict[str, list[float]] = {name: [] for name in running}
        for _ in range(runs):
            for name, process in list(running.items()):
                try:
                    samples[name].append(1e3 * warm_sample(process.seconds, _WARMING_SECONDS))
                except Failure as failure:
                    results[name] = {"failure": str(failure)}
                    del running[name]
        for name, process in running.items():
            ms = samples[name]
            results[name] |= {"median_ms": statistics.median(ms), "min_ms": min(ms), "max_ms": max(ms)}
            results[name]["peak_bytes"] = process.peak_bytes
    return results


def _started(
    workload: Workload, engine: Engine, expected: list[np.ndarray], timeout: float, stack: ExitStack
) -> tuple[Process, Figures]:
    """The engine with the first of its settings that gives the right answer."""
    try:
        with ExitStack() as attempt:
            folder = converted(workload, engine, timeout, attempt)
            process = Process(timeout, engine.load, workload.feeds, folder)
            attempt.callback(process.close)
            seconds, outputs = process.call(wants_result=True)
            # The second answer too: it is the first that comes from a replay or a reused buffer.
            error = max(_error(each, expected) for each in (outputs, process.call(wants_result=True)[1]))
            if error > engine.tolerance:
                raise Failure(f"wrong answer: the error against ONNX Runtime is {error:.1e}")
            stack.push(attempt.pop_all())
    except Failure:
        if not engine.safer:
            raise
        return _started(workload, engine.safer, expected, timeout, stack)
    figures = {
        "error": error,
        "first_ms": 1e3 * (process.start_seconds + seconds),
        "settings": engine.settings,
    }
    return process, figures | json.loads((folder / "compiling.json").read_text())


def versions(engine: Engine) -> dict[str, str]:
    try:
        return {package: version(package) for package in engine.packages}
    except PackageNotFoundError as error:
        raise Failure(f"{error.name} is not installed; install the extra `bench`") from error


def converted(workload: Workload, engine: Engine, timeout: float, stack: ExitStack) -> Path:
    """The folder with what `engine.load` needs. A temporary one lasts as long as `stack`."""

    def convert(folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        process = Process(timeout, engine.convert, workload, folder)
        process.close()
        (folder / "compiling.json").write_text(json.dumps({"compile_s": process.start_seconds}))

    if not engine.packages:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        convert(folder)
        return folder
    key = hashlib.sha256(repr((versions(engine), engine.settings)).encode())
    for content in (workload.path.read_bytes(), Path(inspect.getfile(engine.load)).read_bytes()):
        key.update(content)
    for array in workload.feeds.values():
        key.update(repr(array.shape).encode() + array.tobytes())
    return cached(f"peers/{engine.packages[-1]}-{key.hexdigest()[:16]}", convert)


def _error(outputs: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """Some engines drop the batch axis."""
    if [output.size for output in outputs] != [array.size for array in expected]:
        return float("inf")
    return max(relative_error(a.reshape(b.shape), b) for a, b in zip(outputs, expected, strict=True))

"""Checks the peers' answers, and times them interleaved with our fastest variant.

Each peer runs in a process of its own, so its crash or hang is only a result.
"""

import statistics
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.kit.peer import Installation, Peer
from benchmarks.kit.recipes import sample
from benchmarks.peers.process import Failure, Process
from benchmarks.peers.sampling import warm_sample
from targets import vulkan
from targets.vulkan.support.measure import Timing, json_number, relative_error, seconds_of

Result = dict[str, Any]
TimedCall = Callable[[], float]

OURS = "ours"
# The peers approximate GELU, use TF32 and accumulate in fp16, so they may be further off than we may.
_TOLERANCES = {"fp32": 1e-2, "fp16": 3e-2}
# The second answer is the first that comes from reused buffers.
_CHECKED_ANSWERS = 2
# Moving the card from one process to another slows the first calls of each sample.
_WARMING_SECONDS = 0.05


@dataclass
class Contest:
    kit: Path
    peers: Mapping[str, Peer]
    device_name: str
    runs: int
    # No peer starts after this reading of `time.monotonic`.
    deadline: float
    # The most seconds that one step of a peer may take.
    timeout: float = 90
    _found: dict[str, Result] = field(default_factory=dict, init=False)

    def probe(self, chosen: Collection[str]) -> dict[str, Result]:
        """For each peer, the device that it will use or why it will not run. Call it before `compare`."""
        for name, peer in self.peers.items():
            if name not in chosen:
                self._found[name] = {"status": "absent", "message": "--peers leaves it out"}
            elif time.monotonic() >= self.deadline:
                self._found[name] = {"status": "out of time"}
            else:
                self._found[name] = self._probe(peer)
        return self._found

    def compare(
        self,
        comparison: dict[str, Any],
        precision: str,
        feeds: dict[str, np.ndarray],
        our_results: Mapping[str, Result],
        our_models: Mapping[str, Callable[[], vulkan.Model]],
    ) -> Result:
        """Our time and the peers' for one model. A peer's `ratio` is its time over ours: below 1, we lose."""
        results: dict[str, Result] = {}
        calls: dict[str, TimedCall] = {}
        with ExitStack() as stack:
            for name in self.peers:
                results[name], process = self._start(name, comparison["peers"][name], precision, feeds, stack)
                if process:
                    calls[name] = process.seconds
            results[OURS] = _fastest({name: our_results[name] for name in comparison["variants"][precision]})
            # With no peer to interleave with, the time from the case stands.
            if calls and results[OURS]["status"] == "passed":
                try:
                    model = our_models[results[OURS]["variant"]]()
                    for _ in range(_CHECKED_ANSWERS):  # The checks warmed the peers by as many calls.
                        model.run(feeds)
                    calls[OURS] = partial(seconds_of, partial(model.run, feeds))
                except vulkan.Error as error:
                    results[OURS] = {"status": "failed", "message": str(error)}
            for name, outcome in _take_turns(calls, self.runs).items():
                results[name] = results[name] | outcome if outcome["status"] == "passed" else outcome
        ours = results.pop(OURS)
        for name, result in results.items():
            if result["status"] == ours["status"] == "passed" and not self.peers[name].on_cpu:
                result["ratio"] = result["median_ms"] / ours["median_ms"]
        return {"ours": ours, "peers": results}

    def _probe(self, peer: Peer) -> Result:
        try:
            with closing(Process(self.timeout, _probe_of, peer)) as process:
                installation: Installation = process.call(wants_result=True)[1]
        except (Failure, OSError) as failure:
            return {"status": "absent", "message": str(failure)}
        return {"version": installation.version} | match_device(installation, self.device_name, peer.on_cpu)

    def _start(
        self, name: str, entry: dict[str, Any], precision: str, feeds: dict[str, np.ndarray], stack: ExitStack
    ) -> tuple[Result, Process | None]:
        """A peer's result so far, and its process if its answers are right. `stack` ends the process."""
        peer, found = self.peers[name], self._found[name]
        if "absent" in entry:
            return {"status": "absent", "message": entry["absent"]}, None
        if found["status"] != "present":
            return {key: found[key] for key in ("status", "message") if key in found}, None
        if time.monotonic() >= self.deadline:
            return {"status": "out of time"}, None
        try:
            process = Process(self.timeout, peer.load, entry["graph"], feeds, found["index"], precision)
            stack.callback(process.close)
            answers = [process.call(wants_result=True)[1][0] for _ in range(_CHECKED_ANSWERS)]
            expected = np.load(self.kit / entry["expected"])
        except (Failure, OSError) as failure:
            return {"status": "failed", "message": str(failure)}, None
        error = max(relative_error(sample(answer.ravel()), expected) for answer in answers)
        result = {"error": json_number(error), "settings": peer.settings[precision]}
        if error > _TOLERANCES[precision]:
            message = f"its answer is {error:.1e} from the one that it gave on the building machine's CPU"
            return {"status": "wrong", "message": message} | result, None
        return {"status": "passed"} | result, process


def _probe_of(peer: Peer) -> Callable[[], Installation]:
    """`Process` sends back the result of a call, and not that of its start."""
    return peer.probe


def match_device(installation: Installation, our_name: str, on_cpu: bool = False) -> Result:
    """The peer's device that has the name of ours. A time from any other would say nothing about us."""
    if on_cpu:
        return {"status": "present", "device": "CPU", "index": 0, "message": "it is timed but not compared"}
    if our_name not in installation.devices:
        message = f"it has {', '.join(installation.devices)}, and we run on {our_name}"
        return {"status": "other device", "message": message}
    found = {"status": "present", "device": our_name, "index": installation.devices.index(our_name)}
    if (count := installation.devices.count(our_name)) > 1:
        found["message"] = f"it takes the first of {count} cards of that name, which may not be ours"
    return found


def _fastest(variants: Mapping[str, Result]) -> Result:
    passed = {name: result for name, result in variants.items() if result["status"] == "passed"}
    if not passed:
        message = ", ".join(f"{name}: {result['status']}" for name, result in variants.items())
        return {"status": "absent", "message": f"no variant passed ({message})"}
    name = min(passed, key=lambda name: passed[name]["median_ms"])
    timing = {key: passed[name][key] for key in ("median_ms", "min_ms", "max_ms", "runs")}
    return {"status": "passed", "variant": name} | timing


def _take_turns(calls: Mapping[str, TimedCall], runs: int) -> dict[str, Result]:
    """The times of each contender. One that fails drops out, and the others go on."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    outcomes: dict[str, Result] = {}
    for _ in range(runs):
        for name in list(samples):
            try:
                samples[name].append(1e3 * warm_sample(calls[name], _WARMING_SECONDS))
            except (Failure, vulkan.Error) as failure:
                outcomes[name] = {"status": "failed", "message": str(failure)}
                del samples[name]
    for name, ms in samples.items():
        outcomes[name] = {"status": "passed"} | asdict(Timing(statistics.median(ms), min(ms), max(ms), runs))
    return outcomes

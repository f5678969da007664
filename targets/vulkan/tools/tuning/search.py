"""Searches the configs of a model's kernels, giving the most trials to those that take the most time."""

from __future__ import annotations

import itertools
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import tvm

from targets.vulkan.compiler.fusion.choices import config_for
from targets.vulkan.compiler.kernels.algorithms import algorithm_of, algorithm_record
from targets.vulkan.device import records
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.errors import UnsupportedError
from targets.vulkan.plan.request import Precision
from targets.vulkan.support.measure import is_gain, race, relative_error
from targets.vulkan.tools.tuning.subjects import Task, tasks_of
from targets.vulkan.tools.tuning.trial import Subject, Trial

_ROUNDS = 7
# How much a variant for sizes that are not the typical ones counts.
_UNUSUAL_WEIGHT = 0.1


@dataclass
class Outcome:
    """What tuning did for the kernels of one signature. Times are for all their uses in the model."""

    kernel: str
    signature: str
    uses: int
    before_ms: float
    after_ms: float
    tried: int = 0
    rejected: int = 0


def tune(
    mod: tvm.IRModule,
    device: DeviceInfo,
    index: int,
    budget: float,
    progress: Callable[[str], None] = lambda stage: None,
    precision: Precision = Precision.FP32,
    typical: Mapping[str, int] | None = None,
    winograd: bool = True,
) -> list[Outcome]:
    """Search for `budget` seconds at most, plus the trial then running. Each gain is stored at once."""
    deadline = time.monotonic() + budget
    recorded = records.load(device)
    progress("Finding the kernels")
    waiting = sorted(tasks_of(mod, device, precision, typical, recorded, winograd), key=_expected_share)
    searches: list[_Search] = []
    # New kernels alternate with further configs, so that a short budget still tries some on the largest.
    for prefers_new_kernel in itertools.cycle((True, False)):
        unfinished = [search for search in searches if search.untried]
        if time.monotonic() >= deadline or not (waiting or unfinished):
            break
        if waiting and (prefers_new_kernel or not unfinished):
            progress(f"Timing {waiting[-1].subjects[0].kernel.name}")
            task = waiting.pop()
            try:
                searches.append(_Search(task, device, index, recorded))
            except UnsupportedError as error:
                if task.subjects[0].is_typical:
                    advice = "If its sizes are symbolic, give smaller ones with `typical`."
                    warnings.warn(
                        f"{task.subjects[0].kernel.name} is not tuned. {error} {advice}", stacklevel=2
                    )
        else:
            hottest = max(unfinished, key=lambda search: search.promise)
            progress(f"Tuning {hottest.outcome.kernel}, {deadline - time.monotonic():.0f} s left")
            hottest.try_next()
    return sorted((search.outcome for search in searches), key=lambda outcome: -outcome.before_ms)


def _expected_share(task: Task) -> tuple[bool, int]:
    subject = task.subjects[0]
    return subject.is_typical, task.uses * subject.scenario.hints.of(subject.kernel.anchor.flops)


class _Search:
    def __init__(self, task: Task, device: DeviceInfo, index: int, recorded: records.Records) -> None:
        self._task, self._device, self._index = task, device, index
        self._inputs: dict[Subject, list[np.ndarray]] = {}
        # Algorithms read differently prepared weights, so each is held to the first result of its own.
        self._expected: dict[Subject, np.ndarray] = {}
        present = task.subjects[0]
        self._best = self._trial(present, config_for(present.kernel, present.scenario, recorded))
        milliseconds = 1e3 * task.uses * min(self._best.seconds() for _ in range(_ROUNDS))
        self.outcome = Outcome(present.kernel.name, present.signature, task.uses, milliseconds, milliseconds)
        # Each algorithm's best config comes before any one's second best.
        ranks = itertools.zip_longest(
            *([(each, config) for config in each.configs] for each in task.subjects)
        )
        self.untried = [
            pair for rank in ranks for pair in rank if pair not in (None, (present, self._best.config))
        ]

    @property
    def promise(self) -> float:
        weight = 1 if self._best.subject.is_typical else _UNUSUAL_WEIGHT
        return weight * self.outcome.after_ms / (1 + self.outcome.tried)

    def _trial(self, subject: Subject, config: Any) -> Trial:
        if subject not in self._inputs:
            self._inputs[subject] = subject.sample_inputs()
        trial = Trial(subject, config, self._index, self._inputs[subject])
        self._expected.setdefault(subject, trial.result)
        return trial

    def try_next(self) -> None:
        self.outcome.tried += 1
        subject, config = self.untried.pop(0)
        try:
            challenger = self._trial(subject, config)
        except UnsupportedError:
            return
        if not relative_error(challenger.result, self._expected[subject]) <= subject.tolerance:
            self.outcome.rejected += 1
            return
        new, old = race(challenger.seconds, self._best.seconds, _ROUNDS)
        if is_gain(new, old):
            self._best = challenger
            self.outcome.after_ms *= new / old
            gains = {subject.signature: asdict(config)}
            if self._task.algorithm_key:
                gains[self._task.algorithm_key] = algorithm_record(algorithm_of(subject.kernel.anchor))
            records.store(self._device, gains)

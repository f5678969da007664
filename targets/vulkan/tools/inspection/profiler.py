"""Where a model's device time goes: by call of the lowered module, and as a trace."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from targets.vulkan.api.model import DispatchTime, Model


@dataclass(frozen=True)
class Row:
    """All the calls of one function."""

    name: str
    operators: tuple[str, ...]
    dispatches: int
    seconds: float
    # The FLOPs of the direct algorithm, so Winograd may seem to pass the device's limit. 0 where unknown.
    flops: int
    # The bytes of each dispatch's tensors, each counted once per dispatch.
    bytes: int


def median_times(model: Model, inputs: Mapping[str, Any], runs: int) -> list[DispatchTime]:
    """The median time of each dispatch.

    The first run, in which a driver may still be compiling, is left out.
    """
    samples = [model._dispatch_times(inputs) for _ in range(runs + 1)][1:]
    return [
        replace(same[0], seconds=statistics.median(entry.seconds for entry in same))
        for same in zip(*samples, strict=True)
    ]


def by_function(times: Sequence[DispatchTime]) -> list[Row]:
    """One row for each function, the slowest first."""
    rows = []
    for name, group in groupby(sorted(times, key=lambda t: t.source.name), key=lambda t: t.source.name):
        entries = list(group)
        flops = sum({entry.call: entry.source.flops for entry in entries}.values())
        seconds, moved = sum(entry.seconds for entry in entries), sum(entry.bytes for entry in entries)
        rows.append(Row(name, entries[0].source.operators, len(entries), seconds, flops, moved))
    return sorted(rows, key=lambda row: -row.seconds)


def trace(times: Sequence[DispatchTime]) -> dict[str, Any]:
    """The times in the Chrome trace format, which Perfetto opens. The dispatches are laid end to end."""
    events, start = [], 0
    for entry in times:
        nanoseconds = round(1e9 * entry.seconds)
        span = {"ph": "X", "pid": 0, "tid": 0, "ts": start / 1e3, "dur": nanoseconds / 1e3}
        events.append(
            span | {"name": entry.kernel, "args": {"operators": entry.source.operators, "bytes": entry.bytes}}
        )
        start += nanoseconds
    return {"traceEvents": events}

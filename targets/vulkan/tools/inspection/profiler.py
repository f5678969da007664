"""Where a model's device time goes: by call of the lowered module, and as a trace."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from targets.vulkan.api.model import DispatchTime, Model
from targets.vulkan.plan.steps import Source


@dataclass(frozen=True)
class Row:
    """All the calls of one function."""

    name: str
    operators: tuple[str, ...]
    # The nodes that the calls compute, as the model names them.
    nodes: tuple[str, ...]
    dispatches: int
    seconds: float
    # 0 where unknown.
    flops: int
    # The bytes that the dispatches read and write, each counted once per dispatch. 0 where unknown.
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
        calls = _calls(entries)
        nodes = tuple(dict.fromkeys(node for call in calls for node in call.nodes))
        seconds, flops = sum(entry.seconds for entry in entries), sum(call.flops for call in calls)
        is_whole = calls[0].bytes is None
        moved = sum(entry.bytes for entry in entries) if is_whole else sum(call.bytes or 0 for call in calls)
        rows.append(Row(name, calls[0].operators, nodes, len(entries), seconds, flops, moved))
    return sorted(rows, key=lambda row: -row.seconds)


def _calls(entries: Sequence[DispatchTime]) -> list[Source]:
    return list({entry.call: entry.source for entry in entries}.values())


def trace(times: Sequence[DispatchTime]) -> dict[str, Any]:
    """The times in the Chrome trace format, which Perfetto opens. The dispatches are laid end to end."""
    events, start = [], 0
    for entry in times:
        nanoseconds = round(1e9 * entry.seconds)
        span = {"ph": "X", "pid": 0, "tid": 0, "ts": start / 1e3, "dur": nanoseconds / 1e3}
        about = {"operators": entry.source.operators, "nodes": entry.source.nodes, "bytes": entry.bytes}
        events.append(span | {"name": entry.kernel, "args": about})
        start += nanoseconds
    return {"traceEvents": events}

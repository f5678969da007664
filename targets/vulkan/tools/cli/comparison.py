"""Two JSON reports of `bench` or `profile`, side by side and kernel by kernel."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from targets.vulkan.errors import InputError
from targets.vulkan.tools.cli import display


@dataclass(frozen=True)
class _Report:
    about: str
    # Milliseconds, by name.
    totals: dict[str, float]
    kernels: dict[str, float]
    operators: dict[str, str]


def compare_reports(first: Path, second: Path, as_json: bool) -> None:
    a, b = _read(first), _read(second)
    operators = a.operators | b.operators
    totals = _rows(a.totals, b.totals)
    kernels = sorted(_rows(a.kernels, b.kernels), key=lambda r: -abs((r["b_ms"] or 0) - (r["a_ms"] or 0)))
    if as_json:
        display.print_json({"a": a.about, "b": b.about, "totals": totals, "kernels": kernels})
        return
    display.print_text(f"A: {a.about}\nB: {b.about}")
    table = [(row["name"], "", *_cells(row)) for row in totals]
    table += [(row["name"], operators[row["name"]], *_cells(row)) for row in kernels]
    display.print_table(["", "operators", "A ms", "B ms", "B / A"], table)


def _rows(a: dict[str, float], b: dict[str, float]) -> list[dict[str, Any]]:
    """One row for each name in either report, with None on the side that lacks it."""
    return [
        {
            "name": name,
            "a_ms": a.get(name),
            "b_ms": b.get(name),
            "ratio": b[name] / a[name] if a.get(name) and name in b else None,
        }
        for name in a | b
    ]


def _cells(row: dict[str, Any]) -> list[str]:
    formats = {"a_ms": ".3f", "b_ms": ".3f", "ratio": ".2f"}
    return ["-" if row[key] is None else format(row[key], spec) for key, spec in formats.items()]


def _read(path: Path) -> _Report:
    try:
        report = json.loads(path.read_bytes())
        if report["version"] > display.REPORT_VERSION:
            raise InputError(f"{path} is a report of a newer relax-vulkan. Upgrade to read it.")
        # An older `bench` timed no kernels, and `profile` times no whole runs.
        rows = report.get("kernels", []) if "timings" in report else report["kernels"]
        kernels = {str(row["name"]): 1e3 * row["seconds"] for row in rows}
        totals = {f"whole run, {n}": float(t["median_ms"]) for n, t in report.get("timings", {}).items()}
        return _Report(
            f"{report['model']} on {report['device']}, {report['driver']}",
            totals | ({"all kernels": sum(kernels.values())} if kernels else {}),
            kernels,
            {str(row["name"]): " ".join(row["operators"]) for row in rows},
        )
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} is not a report of times. Write one with `relax-vulkan bench MODEL --json > FILE`."
        ) from error

"""The results as a table and as a chart."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from targets.vulkan.tools.cli.display import print_table

OURS = "relax-vulkan"
OUR_PROVIDER = "ORT Vulkan"
PEERS = ("ncnn", "IREE", "ORT WebGPU", "ORT ggml")
_COLOURS = {
    OURS: "#c8372d",
    "dlight": "#e8a49e",
    "ncnn": "#2b6cb0",
    "IREE": "#2f855a",
    OUR_PROVIDER: "#8c221b",
    "ORT WebGPU": "#805ad5",
    "ORT ggml": "#b7791f",
}


def print_results(report: Mapping[str, Any]) -> None:
    headers = ["", "engine", "ms (range)", "÷ ours", "GFLOP/s", "first ms", "compile s", "peak MB", "error"]
    rows = [
        [name if index == 0 else "", engine, *_cells(figures, entry)]
        for name, entry in report["results"].items()
        for index, (engine, figures) in enumerate(entry["engines"].items())
    ]
    print_table(headers, rows)
    print(f"Median of {report['runs']} interleaved fp32 runs on {report['device']}, {report['driver']}")
    gflops, bandwidth = report["limits"]["gflops"], report["limits"]["gigabytes_per_second"]
    print(f"The device's measured limits: {gflops:.0f} GFLOP/s, {bandwidth:.1f} GB/s")
    for name, entry in report["results"].items():
        times = _times(entry)
        if OURS in times and (peer := min(times.keys() & PEERS, key=times.__getitem__, default=None)):
            print(f"{name}: {times[peer] / times[OURS]:.2f}x the speed of the fastest peer, {peer}")
        for engine, figures in entry["engines"].items():
            if "failure" in figures:
                print(f"{name}: {engine} failed: {figures['failure']}")
            elif figures.get("settings"):
                print(f"{name}: {engine} ran with {figures['settings']}")


def _cells(figures: Mapping[str, Any], entry: Mapping[str, Any]) -> list[str]:
    if "failure" in figures:
        return ["failed"]
    ours, ms = _times(entry).get(OURS), figures["median_ms"]
    return [
        f"{ms:.1f} ({figures['min_ms']:.1f}-{figures['max_ms']:.1f})",
        f"{ms / ours:.2f}" if ours else "",
        f"{entry['flops'] / ms / 1e6:.1f}" if entry["flops"] else "",
        f"{figures['first_ms']:.0f}",
        f"{figures['compile_s']:.1f}",
        f"{figures['peak_bytes'] / 1e6:.0f}" if figures["peak_bytes"] else "",
        f"{figures['error']:.0e}",
    ]


def _times(entry: Mapping[str, Any]) -> dict[str, float]:
    return {engine: f["median_ms"] for engine, f in entry["engines"].items() if "failure" not in f}


def _label(ms: float | None) -> str:
    return "failed" if ms is None else f"{ms:.0f}" if ms >= 20 else f"{ms:.1f}"


def write_chart(report: Mapping[str, Any], path: Path) -> None:
    """A panel for each workload, with a bar for each engine that ran on Vulkan."""
    from matplotlib.figure import Figure

    results = report["results"]
    columns = min(3, len(results))
    rows = -(-len(results) // columns)
    figure = Figure(figsize=(max(3.6 * columns, 7), 1.7 * rows + 0.6), layout="constrained")
    for index, (name, entry) in enumerate(results.items()):
        axes = figure.add_subplot(rows, columns, index + 1)
        times, engines = _times(entry), [engine for engine in entry["engines"] if engine in _COLOURS]
        bars = axes.barh(engines, [times.get(e, 0) for e in engines], color=[_COLOURS[e] for e in engines])
        axes.bar_label(bars, [_label(times.get(engine)) for engine in engines], padding=3)
        axes.set(title=name, xticks=[], xmargin=0.25)
        axes.set_xlim(left=0)
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle(
        f"Milliseconds a run (fp32, lower is better)\n{report['device']}, {report['driver']}", size=10
    )
    figure.savefig(path)

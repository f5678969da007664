"""Writes the tables of docs/performance.md from docs/results.json.

That file holds the reports of `benchmarks.peers` and `benchmarks.models` whole. Under `figures` it has the
rows of the benchmarks that only print.
"""

import argparse
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
RESULTS = PAGE.with_name("results.json")

_Report = Mapping[str, Any]
_Rows = Iterator[list[str]]
_MODELS = {
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "mobilenet_v2": "MobileNetV2",
    "minilm": "MiniLM, 128 tokens",
    "vit_b16": "ViT-B/16",
    "style_transfer": "style transfer, 256×256",
}
_OURS, _VULKAN_PEERS = "relax-vulkan", ("ncnn", "IREE", "ORT WebGPU")


def _peer_times(report: _Report) -> _Rows:
    names = [_OURS, "dlight", *_VULKAN_PEERS, "ORT CPU"]
    yield ["", *names, "lead over the fastest Vulkan peer"]
    for model, title in _MODELS.items():
        engines = report["results"][model]["engines"]
        fastest = min(engines[peer]["median_ms"] for peer in _VULKAN_PEERS if "median_ms" in engines[peer])
        lead = fastest / engines[_OURS]["median_ms"]
        yield [title, *(_time(engines[name]) for name in names), f"{lead:.1f}×"]


def _provider_times(report: _Report) -> _Rows:
    ours, peers = "ORT Vulkan", ("ORT WebGPU", "ORT ggml")
    names = [_OURS, ours, *peers, "ORT CPU"]
    yield ["", *names, "our provider's lead over the faster other one on Vulkan"]
    for model, entry in report["results"].items():
        engines = entry["engines"]
        fastest = min(engines[peer]["median_ms"] for peer in peers if "median_ms" in engines[peer])
        lead = fastest / engines[ours]["median_ms"]
        yield [_MODELS[model], *(_time(engines[name]) for name in names), f"{lead:.1f}×"]


def _time(entry: _Report) -> str:
    if "median_ms" not in entry:
        return "wrong answer" if entry["failure"].startswith("wrong answer") else "cannot run it"
    return "{median_ms:.0f} ({min_ms:.0f}–{max_ms:.0f})".format(**entry)


def _peer_costs(report: _Report) -> _Rows:
    measures = {
        "compile, s": ("compile_s", 1, ".1f"),
        "first run, s": ("first_ms", 1e3, ".1f"),
        "peak memory, MB": ("peak_bytes", 1e6, ".0f"),
        "error": ("error", 1, ".0e"),
    }
    yield ["", *(title for measure in measures for title in (f"our {measure}", "ncnn's"))]
    for model, title in _MODELS.items():
        pair = [report["results"][model]["engines"][name] for name in (_OURS, "ncnn")]
        cells = (format(entry[key] / unit, form) for key, unit, form in measures.values() for entry in pair)
        yield [title, *cells]


def _precisions(report: _Report) -> _Rows:
    models = {"ResNet-50": report["results"]["resnet50"], "MiniLM": report["results"]["minilm"]}
    titles = ((f"{name}: time against `fp32`", "weights, MB", "cosine similarity") for name in models)
    yield ["precision", *(title for three in titles for title in three)]
    for precision in ("fp32", "fp16", "int8", "int4"):
        row = [f"`{precision}`"]
        for entries in models.values():
            entry = entries[_OURS if precision == "fp32" else f"{_OURS} {precision}"]
            ratio = entry["median_ms"] / entries[_OURS]["median_ms"]
            row += [f"{ratio:.2f}×", f"{entry['weight_bytes'] / 1e6:.1f}", f"{entry['similarity']:.6f}"]
        yield row


def with_tables(page: str, results: _Report) -> str:
    """The page, with each table that follows a comment `table: NAME` written afresh."""
    tables = {
        **results["figures"],
        "peer times": _peer_times(results["peers"]),
        "peer costs": _peer_costs(results["peers"]),
        "provider times": _provider_times(results["providers"]),
        "precisions": _precisions(results["precisions"]),
    }

    def markdown(found: re.Match[str]) -> str:
        header, *rows = tables[found[2]]
        lines = [f"| {' | '.join(row)} |".replace("|  |", "| |") for row in (header, *rows)]
        return "\n".join([found[1], lines[0], "|---" * len(header) + "|", *lines[1:], ""])

    return re.sub(r"(<!-- table: (.+) -->)\n(?:\|.*\n)*", markdown, page)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--take", nargs=2, metavar=("peers|providers|precisions", "REPORT"), help="store a new report"
    )
    arguments = parser.parse_args()
    results = json.loads(RESULTS.read_text("utf-8"))
    if arguments.take:
        results[arguments.take[0]] = json.loads(Path(arguments.take[1]).read_text("utf-8"))
    page = with_tables(PAGE.read_text("utf-8"), results)
    RESULTS.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n", "utf-8")
    PAGE.write_text(page, "utf-8")


if __name__ == "__main__":
    main()

"""Writes what the kit needs to time its models beside the peers."""

import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.kit import ncnn_export, torch_export
from benchmarks.kit.peer import Graph
from benchmarks.kit.recipes import sample
from benchmarks.kit.variants import variants_of
from benchmarks.networks import NETWORKS
from benchmarks.peers.workload import Workload
from targets.vulkan.plan.request import Precision

# These come first, so that a short budget cuts off the others.
_HEADLINE_MODELS = ("resnet50", "vit_b16", "minilm")
# Each peer's exporter, and the packages that it needs here.
_EXPORTERS = {
    "ncnn": (ncnn_export.export, ("ncnn", "pnnx")),
    "pytorch": (torch_export.export, ("torch",)),
}


def write_comparisons(
    kit: Path, feeds: dict[str, dict[str, np.ndarray]], python_version: str, stage: Callable[[str], None]
) -> dict[str, Any]:
    """The manifest's entry for each model in `feeds`: our variants by precision, and each peer's graph."""
    if feeds and find_spec("ncnn"):
        stage("Packing ncnn")
        ncnn_export.write_archive(kit, python_version)
    comparisons = {}
    for name in sorted(feeds, key=lambda name: name not in _HEADLINE_MODELS):
        network = NETWORKS[name]()
        workload = Workload(name, network.path, network.feeds, load_torch=network.load_torch)
        peers = {}
        for peer, (export, packages) in _EXPORTERS.items():
            stage(f"Converting {name} for {peer}")
            stem = f"cases/{name}-{peer}"
            peers[peer] = _write_peer(kit, stem, partial(export, workload, feeds[name]), packages)
            if "absent" in peers[peer]:
                print(f"warning: no {name} for {peer}: {peers[peer]['absent']}", file=sys.stderr)
        comparisons[name] = {"variants": _our_variants(name), "peers": peers}
    return comparisons


def _write_peer(
    kit: Path, stem: str, export: Callable[[], tuple[Graph, list[np.ndarray]]], packages: tuple[str, ...]
) -> dict[str, Any]:
    if missing := [package for package in packages if not find_spec(package)]:
        return {"absent": f"the kit was built without {' and '.join(missing)}, of the extra `bench`"}
    try:
        graph, (answer,) = export()
    except Exception as error:  # Each peer has its own errors, and none may cost us the kit.
        return {"absent": f"it could not be converted: {type(error).__name__}: {error}"}
    if not np.isfinite(answer).all():
        return {"absent": "its answer with made-up weights is not finite, so nothing could be checked"}
    np.save(kit / f"{stem}.npy", sample(answer.ravel()))
    return {"graph": graph, "expected": f"{stem}.npy"}


def _our_variants(case_name: str) -> dict[str, list[str]]:
    """The dlight baseline is left out, because it is not ours."""
    names: dict[str, list[str]] = {}
    for name, variant in variants_of(case_name).items():
        if not variant.baseline and variant.precision in (Precision.FP32, Precision.FP16):
            names.setdefault(variant.precision.value, []).append(name)
    return names

"""Runs models and kernels through us, the dlight baseline, ncnn, IREE and ONNX Runtime, interleaved."""

import argparse
import sys
import tempfile
from contextlib import suppress
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import onnx

from benchmarks import command, kernels
from benchmarks.networks import NETWORKS
from benchmarks.peers import iree_peer, ncnn_peer, onnxruntime_peer, ours
from benchmarks.peers.contest import compare, versions
from benchmarks.peers.process import Failure
from benchmarks.peers.reporting import OUR_PROVIDER, OURS, print_results, write_chart
from benchmarks.peers.workload import Workload
from targets import vulkan
from targets.vulkan.tools.cli.display import progress
from targets.vulkan.tools.inspection.limits import measure_limits

_ENGINES = {
    OURS: ours.TUNED,
    "dlight": ours.DLIGHT,
    "ncnn": ncnn_peer.ENGINE,
    "IREE": iree_peer.ENGINE,
    OUR_PROVIDER: onnxruntime_peer.OURS,
    "ORT WebGPU": onnxruntime_peer.WEBGPU,
    "ORT ggml": onnxruntime_peer.GGML,
    "ORT CPU": onnxruntime_peer.CPU,
}


def _workload(name: str, folder: Path) -> Workload:
    if name in NETWORKS:
        network = NETWORKS[name]()
        return Workload(name, network.path, network.feeds, load_torch=network.load_torch)
    case = kernels.CASES[name]()
    assert isinstance(case.model, onnx.ModelProto)
    onnx.save(case.model, folder / "kernel.onnx")
    return Workload(name, folder / "kernel.onnx", case.feeds, case.flops)


def _parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser("python -m benchmarks.peers", description=__doc__)
    parser.add_argument("only", nargs="*", help="words from names of models or kernels; default: all models")
    parser.add_argument("--kernels", action="store_true", help="also run every kernel")
    parser.add_argument("--engines", nargs="+", choices=list(_ENGINES), default=list(_ENGINES))
    parser.add_argument("--runs", type=command.count, default=5)
    parser.add_argument("--timeout", type=float, default=300, help="seconds for any one step of an engine")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    parser.add_argument("--chart", type=Path, help="also draw them, as .svg or .png")
    arguments = parser.parse_args()
    words = [*(arguments.only or NETWORKS), *(kernels.CASES if arguments.kernels else ())]
    chosen = command.choose(parser, [*NETWORKS, *kernels.CASES], words)
    if arguments.chart and (arguments.chart.suffix not in (".svg", ".png") or not find_spec("matplotlib")):
        parser.error("--chart needs a name that ends in .svg or .png, and the extra `bench`")
    return arguments, chosen


def main() -> None:
    arguments, chosen = _parse_arguments()
    if arguments.chart:
        arguments.chart.parent.mkdir(parents=True, exist_ok=True)
    devices = vulkan.devices()
    if len(devices) != 1:
        sys.exit(
            f"error: there are {len(devices)} Vulkan devices, and each engine would choose its own. "
            "Leave one visible, with VK_DRIVER_FILES."
        )
    engines = {name: _ENGINES[name] for name in arguments.engines}
    report = command.results_header(devices[0])
    report.update(runs=arguments.runs, packages={}, results={})
    for engine in engines.values():
        with suppress(Failure):  # reported with each workload
            report["packages"] |= versions(engine)
    with progress() as stage, tempfile.TemporaryDirectory() as folder:
        stage("Measuring the device's limits")
        report["limits"] = asdict(measure_limits())
        for name in chosen:
            workload = _workload(name, Path(folder))
            figures = compare(workload, engines, arguments.runs, arguments.timeout, stage)
            report["results"][name] = {"flops": workload.flops, "engines": figures}
            # After each, so that an interrupted run keeps what it has.
            command.write_results(arguments.json, devices[0], **report)
    print_results(report)
    if arguments.chart:
        write_chart(report, arguments.chart)
    results = [entry["engines"] for entry in report["results"].values()]
    if any("failure" in figures.get(name, ()) for figures in results for name in (OURS, OUR_PROVIDER)):
        sys.exit(1)


if __name__ == "__main__":
    command.run(main)

"""A large matmul by a weight as a share of the device's FMA limit. The two are timed interleaved."""

import argparse

from benchmarks import command
from benchmarks.kernels import matmul
from targets import vulkan
from targets.vulkan.runtime import open_device
from targets.vulkan.support.measure import TOLERANCE, interleave, relative_error
from targets.vulkan.tools.inspection.limits import FMA_PROBE_FLOPS, fma_probe
from targets.vulkan.tools.inspection.reference import run_reference


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.peak", description=__doc__)
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--runs", type=command.count, default=101)
    arguments = parser.parse_args()

    case = matmul(arguments.size, arguments.size, arguments.size, weight=True)
    model = vulkan.compile(case.model)
    error = relative_error(model.run(case.feeds)["y"], run_reference(case.model, case.feeds)["y"])
    if error > TOLERANCE:
        raise SystemExit(f"error: the product is {error:.1e} from ONNX Runtime's")
    device = open_device(0)
    probe, record = device.record(), fma_probe(device)
    record(probe)
    probe.run()

    timings = interleave({"limit": probe.run, "matmul": lambda: model.run(case.feeds)}, arguments.runs)
    for statistic in ("median_ms", "min_ms"):
        limit = FMA_PROBE_FLOPS / getattr(timings["limit"], statistic) / 1e6
        reached = case.flops / getattr(timings["matmul"], statistic) / 1e6
        print(f"By {statistic}: {reached:.0f} of {limit:.0f} GFLOP/s, {reached / limit:.0%}")
    print(f"{arguments.runs} interleaved runs on {device.info.name}, {device.info.driver}")


if __name__ == "__main__":
    command.run(main)

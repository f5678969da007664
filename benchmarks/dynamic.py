"""MiniLM compiled once for every batch and length, beside a compile for one shape."""

import argparse
from functools import partial

import numpy as np

from benchmarks import command
from benchmarks.networks import NETWORKS
from targets import vulkan
from targets.vulkan.support.measure import TOLERANCE, interleave, largest_error
from targets.vulkan.tools.inspection.reference import run_reference

CHECKED_SHAPES = [(1, 1), (8, 1), (3, 2), (2, 7), (8, 33), (5, 100), (1, 128), (4, 255), (1, 511), (8, 512)]


def sentences(batch: int, length: int) -> dict[str, np.ndarray]:
    """Random tokens. Each sentence after the first ends sooner, and is padded."""
    tokens = np.random.default_rng([batch, length]).integers(1000, 30000, (batch, length))
    mask = np.arange(length) < np.linspace(length, 1, batch)[:, None]
    return {"input_ids": tokens, "attention_mask": mask.astype(np.int64), "token_type_ids": 0 * tokens}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.dynamic", description=__doc__)
    parser.add_argument("--runs", type=command.count, default=51)
    runs, network = parser.parse_args().runs, NETWORKS["minilm"]()
    models = {"fixed": vulkan.compile(network.path, network.shapes), "dynamic": vulkan.compile(network.path)}
    for shape in CHECKED_SHAPES:
        feeds = sentences(*shape)
        error = largest_error(models["dynamic"].run(feeds), run_reference(network.path, feeds))
        if error > TOLERANCE:
            raise SystemExit(f"error: at {shape} the answer is {error:.1e} from ONNX Runtime's")

    timings = interleave({name: partial(model.run, network.feeds) for name, model in models.items()}, runs)
    ratio, device = timings["dynamic"].median_ms / timings["fixed"].median_ms, vulkan.devices()[0]
    print(f"Right at {len(CHECKED_SHAPES)} shapes, from {CHECKED_SHAPES[0]} to {CHECKED_SHAPES[-1]}")
    print(f"At 128 tokens: fixed {timings['fixed']} ms, dynamic {timings['dynamic']} ms, {ratio:.2f}x")
    print(f"{runs} interleaved runs on {device.name}, {device.driver}")


if __name__ == "__main__":
    command.run(main)

"""Models wholly on our provider for ONNX Runtime, beside the same models from `vulkan.compile`."""

import argparse
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

from benchmarks import command
from benchmarks.dynamic import sentences
from benchmarks.networks import NETWORKS
from examples import speak
from targets import vulkan
from targets.vulkan import onnxruntime_provider
from targets.vulkan.support.measure import largest_error, seconds_of
from targets.vulkan.tools.inspection.reference import run_reference

_Feeds = dict[str, np.ndarray]
_TOLERANCE = 1e-3


def _models() -> Iterator[tuple[Path, dict[str, _Feeds]]]:
    resnet = NETWORKS["resnet50"]()
    yield resnet.path, {"ResNet-50": resnet.feeds}
    shapes = [(1, 16), (1, 128), (4, 64)]
    yield NETWORKS["minilm"]().path, {f"MiniLM, {b}×{n} tokens": sentences(b, n) for b, n in shapes}
    ids = np.random.default_rng(0).integers(3, 100, (1, 15))
    # Without noise, so that each call makes as much sound, and the same as ONNX Runtime's.
    feeds = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.array([0, 1, 0], "f4")}
    yield Path(hf_hub_download(speak.VOICES, speak.VOICE)), {"piper, 15 phoneme ids": feeds}


def _ratios(ours: Callable[[], object], plain: Callable[[], object], seconds: float) -> list[float]:
    """The ratio of their times in each round. The order in a round cancels a steady drift in speed."""
    ratios: list[float] = []
    while seconds > 0 or len(ratios) < 2:
        a, b, c, d = map(seconds_of, (plain, ours, ours, plain))
        ratios.append((b + c) / (a + d))
        seconds -= a + b + c + d
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.provider", description=__doc__)
    parser.add_argument("--seconds", type=command.count, default=30, help="of timing, for each case")
    seconds = parser.parse_args().seconds
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    for path, cases in _models():
        session, model = onnxruntime_provider.InferenceSession(path, options), vulkan.compile(path)
        names = [output.name for output in session.get_outputs()]
        for title, feeds in cases.items():
            answers = dict(zip(names, session.run(None, feeds), strict=True)), model.run(feeds)
            error = max(largest_error(answer, run_reference(path, feeds)) for answer in answers)
            if error > _TOLERANCE:
                raise SystemExit(f"error: {title} is {error:.1e} from ONNX Runtime's CPU")
            ratios = _ratios(partial(session.run, None, feeds), partial(model.run, feeds), seconds)
            low, median, high = statistics.quantiles(ratios)
            print(f"{title}: {median:.3f}x the time ({low:.2f}-{high:.2f}), {len(ratios)} rounds", flush=True)
    device = vulkan.devices()[0]
    print(f"Medians and quartiles, on {device.name}, {device.driver}")


if __name__ == "__main__":
    command.run(main)

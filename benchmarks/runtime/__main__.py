"""What the runtime itself costs: a warm call, a recording, and a new process. It needs Linux and `cc`."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import command
from benchmarks.runtime import calls, first_answer, programs
from targets import vulkan


def _lines(folder: Path, parts: list[str], runs: int, other_python: str | None) -> Iterator[str]:
    watching = programs.build(folder)
    if "call" in parts:
        for language, (ours, bare) in calls.warm_calls(folder, watching, runs).items():
            yield f"A warm call from {language}: {1e6 * ours:.1f} µs, {ours / bare:.2f}x a bare submit's time"
    if "recording" in parts:
        times = 1e3 * calls.recordings(folder, watching, runs, other_python).T
        for which, (ours, *others) in zip(("an early", "a later"), times, strict=True):
            beside = "".join(f", {other / ours:.1f}x as fast as {other:.2f} ms" for other in others)
            yield f"Recording MiniLM for {which} new length: {ours:.2f} ms{beside}"
    if "start" in parts:
        seconds = first_answer.first_answers(folder, runs)
        theirs = seconds.pop("ncnn")
        for name, ours in seconds.items():
            share = f"{ours / theirs:.2f} of ncnn's {theirs:.2f} s"
            yield f"ResNet-50's first answer from {name}: {ours:.2f} s, {share}"
        peak, weights = first_answer.loading_peak(folder)
        yield (
            f"Loading it: a peak of {peak / 1e6:.0f} MB, {peak / weights:.2f}x its {weights / 1e6:.0f} MB of "
            "weights. Where the device shares the host's memory, that includes its own copy"
        )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.runtime", description=__doc__)
    parser.add_argument("only", nargs="*", help="take only some of: call, recording, start")
    parser.add_argument("--runs", type=command.count, default=5)
    parser.add_argument(
        "--against", metavar="PYTHON", help="that of another release, whose recording is timed too"
    )
    arguments = parser.parse_args()
    parts = command.choose(parser, ["call", "recording", "start"], arguments.only)
    with tempfile.TemporaryDirectory() as folder:
        for line in _lines(Path(folder), parts, arguments.runs, arguments.against):
            print(line, flush=True)
    device = vulkan.devices()[0]
    print(f"Medians of {arguments.runs} interleaved runs on {device.name}, {device.driver}")


if __name__ == "__main__":
    command.run(main)

"""What the benchmarks' command lines share: choosing cases, storing results and reporting errors."""

import argparse
import json
import platform
import sys
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

from targets import vulkan
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.support.files import replacing

RESULTS_VERSION = 1


def count(text: str) -> int:
    """The type of an argument such as --runs."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("give a whole number of at least 1")
    return int(text)


def choose(parser: argparse.ArgumentParser, names: Collection[str], words: Iterable[str]) -> list[str]:
    """The names that hold one of the words. No words choose them all."""
    words = list(words) or [""]
    chosen = [name for name in names if any(word in name for word in words)]
    if not chosen:
        parser.error(f"give words from these names: {'; '.join(names)}")
    return chosen


def results_header(device: DeviceInfo) -> dict[str, Any]:
    return {"version": RESULTS_VERSION, "device": device.name, "driver": device.driver}


def write_results(path: Path | None, device: DeviceInfo, /, **fields: Any) -> None:
    if path is None:
        return
    report = results_header(device) | {"host": platform.platform(), **fields}
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(f"{json.dumps(report, indent=2)}\n".encode())


def run(main: Callable[[], None]) -> None:
    try:
        main()
    except vulkan.Error as error:
        sys.exit(f"error: {error}")

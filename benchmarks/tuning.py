"""Starts the tuner from the worst configs that it knows, and sets its result beside the defaults.

python -m benchmarks.tuning [NETWORK] [--budget SECONDS]
"""

from __future__ import annotations

import argparse
import os
import tempfile
from dataclasses import asdict
from functools import partial

from benchmarks import command
from benchmarks.networks import NETWORKS
from targets import vulkan
from targets.vulkan.api.model import open_model
from targets.vulkan.compiler import driver
from targets.vulkan.compiler.importing import import_model
from targets.vulkan.device import records
from targets.vulkan.support.measure import TOLERANCE, interleave, largest_error
from targets.vulkan.tools.tuning import search
from targets.vulkan.tools.tuning.subjects import subjects_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", nargs="?", default="minilm", choices=NETWORKS)
    parser.add_argument("--budget", type=float, default=300)
    arguments = parser.parse_args()
    network, device = NETWORKS[arguments.network](), vulkan.devices()[0]
    imported = import_model(network.path, network.shapes)

    with tempfile.TemporaryDirectory() as os.environ["RELAX_VULKAN_TUNING"]:
        models = {"defaults": open_model(*driver.compile_plan(imported, device), 0)}
        # Families list their least promising candidates last.
        subjects = subjects_of(imported.module, device)
        records.store(device, {subject.signature: asdict(subject.configs[-1]) for subject in subjects})
        models["bad configs"] = open_model(*driver.compile_plan(imported, device), 0)
        search.tune(imported.module, device, 0, arguments.budget)
        models["tuned from those"] = open_model(*driver.compile_plan(imported, device), 0)

    expected = models["defaults"].run(network.feeds)
    for name, model in models.items():
        if largest_error(model.run(network.feeds), expected) > TOLERANCE:
            raise SystemExit(f"The answers with {name} differ from those with the defaults.")
    timings = interleave({name: partial(model.run, network.feeds) for name, model in models.items()}, 30)
    print(f"{network.name} on {device.name}, {device.driver}: median ms (range)")
    for name, timing in timings.items():
        print(f"{name:>18}  {timing}")


if __name__ == "__main__":
    command.run(main)

"""Writes the GPU kit into a folder. Copy that to a machine with a GPU, and run `python run.py` there."""

import argparse
import gzip
import json
import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

import targets
from benchmarks import command, kernels, models
from benchmarks.kit import runner
from benchmarks.kit.checks import CHECKS
from benchmarks.kit.peer_export import write_comparisons
from benchmarks.kit.recipes import recipe_of, sample, stand_ins
from benchmarks.kit.sweep import PROBLEMS, swept_kernels
from benchmarks.kit.variants import variants_of
from benchmarks.kit.wheels import install_wheels
from targets import vulkan
from targets.vulkan.api.model import open_model
from targets.vulkan.device.profiles import PROFILES
from targets.vulkan.plan.file import encode_model
from targets.vulkan.plan.steps import Plan
from targets.vulkan.runtime import native
from targets.vulkan.tools.cli.display import progress
from targets.vulkan.tools.inspection.reference import run_reference
from targets.vulkan.tools.tuning.trial import Subject

CASES = CHECKS | kernels.CASES | models.CASES
SWEPT_PROFILE, SWEPT_CONFIGS = "nvidia", 8
# A large desktop card.
USUAL_CORES = 84

# Arrays of a benchmark that are larger than this many bytes are made up where the kit runs.
_CARRIED_BYTES = 1 << 14
# The runner imports these parts of `benchmarks`, so they must load with nothing but NumPy.
_CARRIED_MODULES = [
    "__init__.py",
    "kit/__init__.py",
    "kit/comparison.py",
    "kit/ncnn_runner.py",
    "kit/peer.py",
    "kit/recipes.py",
    "kit/standings.py",
    "kit/torch_networks.py",
    "kit/torch_runner.py",
    "peers/__init__.py",
    "peers/ncnn_peer.py",
    "peers/process.py",
    "peers/sampling.py",
    "peers/workload.py",
]


def _split(arrays: Mapping[str, np.ndarray], carry_all: bool) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The arrays to carry, and recipes for the stand-ins of the others."""
    recipes = {
        name: recipe_of(array)
        for name, array in arrays.items()
        if not carry_all and array.dtype.kind in "fu" and array.nbytes > _CARRIED_BYTES
    }
    return {name: array for name, array in arrays.items() if name not in recipes}, recipes


def write_packed(
    path: Path, plan: Plan, weights: Mapping[str, np.ndarray], absent: Iterable[str] = ()
) -> None:
    """A model file in gzip, which takes a kernel to under a third of its size. `absent` weights are empty."""
    weights = {**dict.fromkeys(absent, np.empty(0, np.uint8)), **weights}
    path.write_bytes(
        gzip.compress(b"".join(encode_model({"main": (plan, weights)})), compresslevel=6, mtime=0)
    )


def _write_case(kit: Path, stem: str, case_name: str, cores: int) -> dict[str, Any]:
    case, timed = CASES[case_name](), case_name not in CHECKS
    inputs, made_up_inputs = _split(case.feeds, carry_all=not timed)
    feeds = inputs | stand_ins(made_up_inputs)
    np.savez(kit / f"{stem}-inputs.npz", *inputs.values())
    variants: dict[str, dict[str, Any]] = {}
    for name, variant in variants_of(case_name).items():
        device = (
            replace(variant.device, cores=cores)
            if variant.device.device_class == "desktop"
            else variant.device
        )
        plan, weights = case.compile(device, variant.baseline, variant.precision)
        weights, made_up_weights = _split(weights, carry_all=not timed)
        write_packed(kit / f"{stem}-{name}.rvk.gz", plan, weights, made_up_weights)
        if made_up_weights:
            # Prepared weights that are random belong to no ONNX model, so only the plan knows the answer.
            expected = open_model(plan, weights | stand_ins(made_up_weights), 0).run(feeds)
            reference = f"the same plan on {vulkan.devices()[0].driver}"
        else:
            expected, reference = run_reference(case.model, feeds), "ONNX Runtime"
        np.savez(kit / f"{stem}-{name}.npz", *map(sample, expected.values()))
        variants[name] = {
            "plan": f"{stem}-{name}.rvk.gz",
            "made_up_weights": made_up_weights,
            "expected": f"{stem}-{name}.npz",
            "reference": reference,
            "tolerance": variant.tolerance,
        }
    return {
        "timed": timed,
        "inputs": f"{stem}-inputs.npz",
        "carried_inputs": list(inputs),
        "made_up_inputs": made_up_inputs,
        "variants": variants,
    }


def _write_sweep(kit: Path, stem: str, subject: Subject, count: int) -> dict[str, Any]:
    """A plan for each config. The default's comes first, and holds the weights for all."""
    inputs, trials, anchor = subject.sample_inputs(), [], subject.kernel.anchor
    carried, made_up_weights = _split(subject.plan(subject.configs[0], inputs)[1], carry_all=False)
    for number, config in enumerate(subject.configs[:count]):
        plan, weights = subject.plan(config, inputs)
        write_packed(kit / f"{stem}-{number}.rvk.gz", plan, {} if number else carried, weights)
        trials.append({"config": asdict(config), "plan": f"{stem}-{number}.rvk.gz"})
    about = {"flops": subject.scenario.hints.of(anchor.flops), "tolerance": subject.tolerance}
    return about | {"made_up_weights": made_up_weights, "trials": trials}


def _write_libraries(folder: Path, python_version: str) -> None:
    source = Path(targets.__file__).parent
    shutil.copytree(source, folder / "targets", ignore=shutil.ignore_patterns("__pycache__", "csrc", "built"))
    (libraries := folder / "targets" / "vulkan" / "runtime" / "built" / "lib").mkdir(parents=True)
    shutil.copy(native.library_path(native.CORE), libraries)
    for name in _CARRIED_MODULES:
        (folder / "benchmarks" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path(command.__file__).parent / name, folder / "benchmarks" / name)
    install_wheels(folder, ["filelock", "platformdirs"], python_version)


def build(
    destination: Path,
    names: list[str],
    python_version: str,
    profile: str = SWEPT_PROFILE,
    configs: int = SWEPT_CONFIGS,
    cores: int = USUAL_CORES,
) -> None:
    """The sweep is of `profile`'s configs: the first `configs` of each kernel."""
    if destination.exists() and not (destination.is_dir() and not any(destination.iterdir())):
        raise vulkan.Error(f"{destination} already exists. Remove it, or name a new folder.")
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch, progress() as stage:
        kit = Path(scratch, "kit")
        (kit / "cases").mkdir(parents=True)
        stage("Collecting the runtime")
        _write_libraries(kit / "lib", python_version)
        shutil.copy(runner.__file__, kit / "run.py")
        cases = {}
        for number, name in enumerate(name for name in names if name in CASES):
            stage(f"Compiling {name}")
            cases[name] = _write_case(kit, f"cases/{number}", name, cores)
        sweeps = {}
        swept = swept_kernels(names, replace(PROFILES[profile], cores=cores)) if configs else {}
        for number, (signature, subject) in enumerate(swept.items()):
            stage(f"Compiling the configs of {subject.kernel.name} ({number + 1}/{len(swept)})")
            sweeps[signature] = _write_sweep(kit, f"cases/sweep{number}", subject, configs)
        manifest = {"version": runner.KIT_VERSION, "python": python_version, "cases": cases, "sweeps": sweeps}
        feeds = {name: runner.feeds_of(cases[name], kit) for name in names if name in models.CASES}
        manifest["comparisons"] = write_comparisons(kit, feeds, python_version, stage)
        (kit / "manifest.json").write_text(json.dumps(manifest, indent=1))
        kit.replace(destination)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kit", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("only", nargs="*", help="take only the cases whose names hold one of these words")
    parser.add_argument(
        "--python", default="{}.{}".format(*sys.version_info), help="the version that will run it"
    )
    parser.add_argument("--profile", choices=PROFILES, default=SWEPT_PROFILE, help="whose configs to sweep")
    parser.add_argument("--configs", type=int, default=SWEPT_CONFIGS, help="sweep this many for each kernel")
    parser.add_argument(
        "--cores", type=command.count, default=USUAL_CORES, help="of the card that will run it"
    )
    arguments = parser.parse_args()
    if arguments.configs < 0:
        parser.error("--configs must be 0 or more")
    names = command.choose(parser, {**CASES, **PROBLEMS}, arguments.only)
    build(arguments.folder, names, arguments.python, arguments.profile, arguments.configs, arguments.cores)
    size = sum(path.stat().st_size for path in arguments.folder.rglob("*") if path.is_file())
    print(f"Wrote {arguments.folder}: {len(names)} cases, {size / 1e6:.1f} MB, for Python {arguments.python}")


if __name__ == "__main__":
    command.run(main)

"""The kit runs in an environment that holds NumPy and nothing else."""

import json
import os
import subprocess
import sys
import venv
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from benchmarks.kit import runner
from benchmarks.kit.__main__ import CASES, build, write_packed
from benchmarks.kit.checks import CHECKS
from benchmarks.kit.sweep import PROBLEMS
from targets import vulkan
from targets.vulkan.api.functions import device_info
from targets.vulkan.compiler.fusion.choices import config_for
from targets.vulkan.compiler.importing import import_model
from targets.vulkan.device import records
from targets.vulkan.device.profiles import PROFILES
from targets.vulkan.tools.tuning.subjects import subjects_of

pytestmark = [pytest.mark.device, pytest.mark.one_driver]
VERSION = "{}.{}".format(*sys.version_info)


@pytest.fixture(scope="module")
def run_kit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=True)
    for path in Path(np.__file__).parent.parent.glob("numpy*"):
        (folder / "lib" / f"python{VERSION}" / "site-packages" / path.name).symlink_to(path)
    python = folder / "bin" / "python"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    assert subprocess.run([python, "-c", "import tvm"], env=environment, capture_output=True).returncode == 1

    def run(kit, *options, packages=None):
        command = [python, kit / "run.py", "--runs", "1", *options]
        variables = environment | ({"PYTHONPATH": str(packages)} if packages else {})
        result = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        print(result.stdout)
        assert result.stderr == ""
        return result.returncode, json.loads((folder / "results.json").read_text())

    return run


def statuses(results):
    return {(name, variant): r["status"] for name, case in results.items() for variant, r in case.items()}


def assert_all_pass(status, report):
    """A device may lack what the desktop profile has, but runs every mobile plan."""
    assert status == 0
    for (name, variant), outcome in statuses(report["results"]).items():
        assert outcome == "passed" or (outcome == "unsupported" and variant != "mobile"), (name, variant)
    assert {r["status"] for sweep in report["sweeps"].values() for r in sweep} <= {"passed", "unsupported"}


def test_a_small_kit_passes_and_can_fail(run_kit, tmp_path):
    kit, timed = tmp_path / "kit", "matmul 1x1000x2048, weight"
    build(kit, [*CHECKS, timed, "sweep matmul 196x256x1024 fp32"], VERSION, configs=2)
    status, report = run_kit(kit)
    assert_all_pass(status, report)
    results = report["results"]
    assert all(results[name]["mobile"]["checked"] == 20 for name in CHECKS)
    assert [len(sweep) for sweep in report["sweeps"].values()] == [2, 2]
    assert all(result["gflops"] > 0 for sweep in report["sweeps"].values() for result in sweep)
    assert all(
        results[timed][precision]["status"] == "passed" for precision in ("fp16", "int8", "int4", "int4-fp16")
    )
    assert results[timed]["mobile"]["median_ms"] > 0 and results[timed]["mobile"]["dispatches"]

    manifest = json.loads((kit / "manifest.json").read_text())
    manifest |= {"cases": {timed: manifest["cases"][timed]}, "sweeps": {}}
    manifest["cases"][timed]["variants"]["mobile"]["expected"] = manifest["cases"][timed]["inputs"]
    (kit / "manifest.json").write_text(json.dumps(manifest))
    status, report = run_kit(kit)
    assert status == 1 and statuses(report["results"])[timed, "mobile"] == "wrong"

    with pytest.raises(vulkan.Error, match="already exists"):
        build(kit, [timed], VERSION)


def test_the_sweep_records_only_right_configs(run_kit, tmp_path, monkeypatch):
    kit, name, profile = tmp_path / "kit", "softmax 1536x128", PROFILES["mobile"]
    build(kit, [name], VERSION, "mobile", configs=3)
    monkeypatch.setenv("RELAX_VULKAN_TUNING", str(tmp_path / "tuning"))
    options = ["--tuning", tmp_path / "tuning"]
    (subject,) = subjects_of(import_model(CASES[name]().model, {}).module, profile)
    anchor = subject.kernel.anchor

    def recorded():
        return asdict(config_for(subject.kernel, subject.scenario, records.load(device_info(0))))

    status, report = run_kit(kit, *options, "--budget", "0")
    assert status == 1 and {r["status"] for r in report["sweeps"][anchor.signature]} == {"out of time"}
    assert not (tmp_path / "tuning").exists()

    status, report = run_kit(kit, *options)
    results = report["sweeps"][anchor.signature]
    assert status == 0 and [r["status"] for r in results] == ["passed"] * 3
    assert records.load(device_info(0)) == {anchor.signature: runner.winner(results)["config"]}
    assert recorded() == runner.winner(results)["config"]

    # All but the default now return their input.
    for trial in json.loads((kit / "manifest.json").read_text())["sweeps"][anchor.signature]["trials"][1:]:
        plan, weights = runner.read_packed(kit / trial["plan"])
        outputs = (replace(plan.outputs[0], buffer="input0"),)
        write_packed(kit / trial["plan"], replace(plan, outputs=outputs), weights)
    status, report = run_kit(kit, *options)
    assert status == 1
    assert [r["status"] for r in report["sweeps"][anchor.signature]] == ["passed", "wrong", "wrong"]
    assert recorded() == asdict(subject.configs[0])


def test_the_winner_is_right_and_clearly_faster():
    default, close, fast, fastest = (
        {"status": "passed", "ms": ms, "default_ms": 1.0} for ms in (1.0, 0.99, 0.8, 0.5)
    )
    assert runner.winner([default, close]) is default
    assert runner.winner([default, fast, fastest]) is fastest
    assert runner.winner([default, fast, fastest | {"status": "wrong"}]) is fast
    assert runner.winner([default | {"status": "wrong"}, fast]) is None


@pytest.mark.slow
def test_the_whole_kit_is_small_and_passes(run_kit, tmp_path):
    build(tmp_path / "kit", [*CASES, *PROBLEMS], VERSION)
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < 50e6
    manifest = json.loads((tmp_path / "kit" / "manifest.json").read_text())
    assert all(
        "graph" in peer for model in manifest["comparisons"].values() for peer in model["peers"].values()
    )
    # The largest would take a software driver hours.
    manifest["sweeps"] = {name: sweep for name, sweep in manifest["sweeps"].items() if sweep["flops"] < 1e9}
    (tmp_path / "kit" / "manifest.json").write_text(json.dumps(manifest))
    assert_all_pass(*run_kit(tmp_path / "kit", "--peers", "--budget", "3600"))


def peer_results(report, peer):
    return [
        standing["peers"][peer] for model in report["comparisons"].values() for standing in model.values()
    ]


@pytest.mark.slow
def test_the_peers_run_beside_us(run_kit, tmp_path):
    kit, names = tmp_path / "kit", ["resnet50", "minilm", "vit_b16"]
    build(kit, names, VERSION, configs=0)
    # The other machine has PyTorch and what that needs, but no transformers or ONNX.
    (tmp_path / "working").mkdir()
    for name in ("torch", "torchgen", "functorch", "filelock", "sympy", "mpmath", "networkx", "fsspec"):
        (tmp_path / "working" / name).symlink_to(Path(find_spec(name).origin).parent)
    options = ["--torch-device", "cpu", "--budget", "3600"]
    status, report = run_kit(kit, *options, packages=tmp_path / "working")
    assert_all_pass(status, report)
    assert {name: list(model) for name, model in report["comparisons"].items()} == {
        name: ["fp32", "fp16"] for name in names
    }
    assert all(r["status"] == "passed" and r["ratio"] > 0 for r in peer_results(report, "ncnn"))
    assert all(r["status"] == "passed" and "ratio" not in r for r in peer_results(report, "pytorch"))

    manifest = json.loads((kit / "manifest.json").read_text())
    manifest |= {part: {"minilm": manifest[part]["minilm"]} for part in ("cases", "comparisons")}
    (kit / "manifest.json").write_text(json.dumps(manifest))
    (kit / "ncnn.zip").write_text("damaged")
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "torch.py").write_text("import os\nos._exit(3)")
    status, report = run_kit(kit, packages=tmp_path / "broken")
    assert_all_pass(status, report)
    assert report["peers"] == {
        "ncnn": {"status": "absent", "message": "BadZipFile: File is not a zip file"},
        "pytorch": {"status": "absent", "message": "the process ended with status 3"},
    }

"""The kit runs in an environment that holds NumPy and nothing else."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

from benchmarks.kit.__main__ import CASES, build
from benchmarks.kit.checks import CHECKS
from targets import vulkan

pytestmark = pytest.mark.device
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

    def run(kit):
        command = [python, kit / "run.py", "--runs", "1"]
        result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert result.stderr == ""
        return result.returncode, json.loads((folder / "results.json").read_text())["results"]

    return run


def statuses(results):
    return {(name, variant): r["status"] for name, case in results.items() for variant, r in case.items()}


def assert_all_pass(status, results):
    """A device may lack what the desktop profile has, but runs every mobile plan."""
    assert status == 0
    for (name, variant), outcome in statuses(results).items():
        assert outcome == "passed" or (outcome == "unsupported" and variant != "mobile"), (name, variant)


def test_a_small_kit_passes_and_can_fail(run_kit, tmp_path):
    kit, timed = tmp_path / "kit", "matmul 1x1000x2048, weight"
    build(kit, [*CHECKS, timed], VERSION)
    status, results = run_kit(kit)
    assert_all_pass(status, results)
    assert results[timed]["mobile"]["median_ms"] > 0 and results[timed]["mobile"]["dispatches"]

    manifest = json.loads((kit / "manifest.json").read_text())
    manifest["cases"] = {timed: manifest["cases"][timed]}
    manifest["cases"][timed]["variants"]["mobile"]["expected"] = manifest["cases"][timed]["inputs"]
    (kit / "manifest.json").write_text(json.dumps(manifest))
    status, results = run_kit(kit)
    assert status == 1 and statuses(results)[timed, "mobile"] == "wrong"

    with pytest.raises(vulkan.Error, match="already exists"):
        build(kit, [timed], VERSION)


@pytest.mark.slow
def test_the_whole_kit_is_small_and_passes(run_kit, tmp_path):
    build(tmp_path / "kit", list(CASES), VERSION)
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < 40e6
    assert_all_pass(*run_kit(tmp_path / "kit"))

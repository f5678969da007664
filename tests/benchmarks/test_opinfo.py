"""The runner of PyTorch's operator database. `make opinfo` runs all of it."""

import subprocess
import sys

import pytest
import torch

from benchmarks.opinfo.verdict import Sample, verdict
from tests.frontends.torch.programs import normal
from tests.processes import ROOT

pytestmark = [pytest.mark.device, pytest.mark.one_driver]


def test_a_few_operators_pass(tmp_path):
    """In a process of its own, since importing the database changes PyTorch's settings."""
    command = [sys.executable, "-m", "benchmarks.opinfo", "--results", tmp_path / "results.jsonl"]
    words = ["rot90", "diagonal_scatter"]
    result = subprocess.run([*command, *words], cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.endswith(": 2 passed.\n") and "Vulkan validation" not in result.stderr


def test_a_refused_sample_does_not_hide_a_wrong_one():
    def differs_in_export(x):
        return x * (1.001 if torch.compiler.is_exporting() else 1)

    refused, wrong = (Sample(function, (normal(8),), {}) for function in (torch.lgamma, differs_in_export))
    assert verdict([refused, wrong])[0] == "wrong"

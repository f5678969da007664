"""A private name that PyTorch has dropped is an error, and never a silent default."""

import runpy
from pathlib import Path

import pytest
import torch

import relax_passes as rp
from relax_passes.frontends.torch import private
from tests.processes import ROOT


def test_a_missing_function_is_named(monkeypatch):
    monkeypatch.delattr(torch._guards, "detect_fake_mode")
    with pytest.raises(rp.Error, match="lacks torch._guards:detect_fake_mode.*pip install"):
        runpy.run_path(private.__file__)


def test_guards_are_never_dropped():
    program = torch.export.export(torch.nn.ReLU(), (torch.ones(3),))
    del program._guards_code
    with pytest.raises(rp.Error, match="lacks .*_guards_code"):
        private.guard_texts(program)


def test_dynamo_still_marks_static_tensors():
    tensor = torch.ones(3)
    assert not private.is_marked_static(tensor)
    torch._dynamo.mark_static_address(tensor)
    assert private.is_marked_static(tensor)


def test_the_package_asks_for_the_supported_releases():
    assert f'torch = ["{private.SUPPORTED}"]' in Path(ROOT, "pyproject.toml").read_text()

"""The checks in conftest.py can fail."""

import pytest

from tests.processes import run_python

FAULTY_TESTS = """
from dataclasses import replace
import numpy as np
import pytest
from targets.vulkan import errors, runtime
from targets.vulkan.compiler.spirv import codegen
from tests.vulkan.runtime.kernels import add, kernel_of, record_add

def test_sound():
    kernel_of(add)

def test_bad_spirv(monkeypatch):
    kernel = kernel_of(add)
    monkeypatch.setattr(codegen, "emit", lambda *_: replace(kernel, spirv=kernel.spirv[:-4]))
    codegen.emit_kernel("cut", None, None)

def test_internal_error():
    with pytest.raises(errors.UnsupportedError):
        raise errors.InternalError("made up")

def test_missing_barrier():
    device, kernel = runtime.open_device(), kernel_of(add)
    liar = device.build(replace(kernel, bindings=tuple(replace(b, writes=False) for b in kernel.bindings)))
    a, b, c = (device.upload(np.zeros(4, "i4")) for _ in range(3))
    recording = device.record()
    record_add(recording, liar, a, b, 1)
    record_add(recording, liar, b, c, 1)
"""


@pytest.mark.device
def test_bad_spirv_an_internal_error_and_a_missing_barrier_fail_a_test(tmp_path):
    (tmp_path / "test_faulty.py").write_text(FAULTY_TESTS)
    output = run_python("-m", "pytest", "-p", "tests.conftest", "test_faulty.py", folder=tmp_path).stdout
    assert "3 failed, 1 passed" in output
    assert "internal error: made up" in output
    assert "spirv-val rejects" in output
    assert "validation layer: SYNC-HAZARD-READ-AFTER-WRITE" in output

"""Checks that hold for every test: valid kernels, a silent validation layer, and no internal error."""

import functools
import gc
import os
import shutil
import subprocess
import tempfile
import zlib

import pytest

import relax_passes.errors
from targets.vulkan import errors, runtime
from targets.vulkan.compiler.spirv import codegen

# Set here so that the programs which tests start have them too.
os.environ.setdefault("RELAX_VULKAN_VALIDATE", "1")
os.environ.setdefault("RELAX_VULKAN_POISON", "1")
# A developer's caches and tuning records must not reach a test.
os.environ["RELAX_VULKAN_CACHE"] = "off"
_tuning = tempfile.TemporaryDirectory()
os.environ["RELAX_VULKAN_TUNING"] = _tuning.name

_emitted = []
codegen.observers.append(_emitted.append)

# They are noted where they are made, since `pytest.raises` takes them for the refusals that they subclass.
_internal_errors = []
for _kind in (errors.InternalError, relax_passes.errors.InternalError):
    _kind.__init__ = lambda error, _message: _internal_errors.append(error)


@pytest.fixture
def internal_errors():
    """The internal errors of this test. A test that expects any clears the list."""
    return _internal_errors


@functools.cache
def _spirv_val_complaint(spirv):
    if shutil.which("spirv-val") is None:
        return "spirv-val is not on PATH. Run the tests with `make test` or scripts/with-driver."
    command = ["spirv-val", "--target-env", "vulkan1.1", "-"]
    result = subprocess.run(command, input=spirv, capture_output=True)
    return (result.stderr.decode() or "no message") if result.returncode else None


def _take_problems():
    problems = [f"validation layer: {message}" for message in runtime.take_validation_messages()]
    while _internal_errors:
        problems.append(f"internal error: {_internal_errors.pop()}")
    while _emitted:
        kernel = _emitted.pop()
        if complaint := _spirv_val_complaint(kernel.spirv):
            problems.append(f"spirv-val rejects {kernel.name}: {complaint}")
    return problems


def pytest_addoption(parser):
    parser.addoption("--sample", metavar="SEED", help="take about a third of the cases marked `sampled`")


def pytest_collection_modifyitems(config, items):
    def is_taken(item):
        return not item.get_closest_marker("sampled") or zlib.crc32(f"{seed} {item.nodeid}".encode()) % 3 == 0

    if seed := config.getoption("sample"):
        items[:] = filter(is_taken, items)


def pytest_collection_finish():
    """PyTorch's and transformers' millions of objects would otherwise be scanned again and again."""
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    finally:
        if problems := _take_problems():
            pytest.fail("\n".join(problems[:10]), pytrace=False)


# Objects are destroyed as fixtures end, which the layer checks too.
pytest_runtest_teardown = pytest_runtest_call

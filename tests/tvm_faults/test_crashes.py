"""Faults of TVM that end the process. One other process tries them all."""

import json
import platform
import signal

import pytest

from tests.processes import run_python
from tests.tvm_faults.crashes import INDEXING

BAD_ADDRESS = {signal.SIGSEGV, signal.SIGBUS}


@pytest.fixture(scope="module")
def fatal_signal(tmp_path_factory):
    """Gives the number of the signal that ended a case, or None."""
    folder, only_tvm = tmp_path_factory.mktemp("crashes"), {"TVM_DEVICE_BACKEND_AUTOLOAD": "0"}
    result = run_python("-m", "tests.tvm_faults.crashes", folder=folder, environment=only_tvm)
    assert result.returncode == 0, result.stderr
    codes = json.loads(result.stdout)

    def look_up(name):
        harmless, fatal = codes[name]
        assert harmless == 0, f"'{name}' fails on its harmless argument too:\n{result.stderr}"
        return -fatal if fatal < 0 else None

    return look_up


@pytest.mark.parametrize("name", INDEXING)
def test_an_index_out_of_range_reaches_foreign_memory(name, fatal_signal):
    """Once fixed, delete the lowering of the same name, if TVM then treats such an index as we do."""
    assert fatal_signal(name) in BAD_ADDRESS


def test_folding_an_index_out_of_range_crashes_the_compiler(fatal_signal):
    """Once fixed, the lowering `take` need not come before constants are folded."""
    assert fatal_signal("folded take") in BAD_ADDRESS


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other processors do not trap on a division")
@pytest.mark.parametrize("name", ["division by 0", "division by -1"])
def test_an_integer_division_traps(name, fatal_signal):
    """Once both are fixed, delete the case of integers in `_divide_without_trapping`."""
    assert fatal_signal(name) == signal.SIGFPE


def test_a_cast_of_a_size_to_its_own_symbol_recurses_forever(fatal_signal):
    """Once fixed, `Context.conformed` can use a match_cast in place of a copy."""
    assert fatal_signal("recursive cast") in BAD_ADDRESS


def test_serializing_an_expression_crashes(fatal_signal):
    """Once fixed, the workers that build kernels need not be forks, and can run on every system."""
    assert fatal_signal("serialization") in BAD_ADDRESS

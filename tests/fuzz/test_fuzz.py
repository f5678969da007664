from dataclasses import replace

import pytest

from relax_passes.errors import InternalError
from tests.fuzz.trial import program_of, verdict

pytestmark = [pytest.mark.device, pytest.mark.one_driver]


# The last two have each found a fault.
@pytest.mark.parametrize("seed", [0, 2, 3, 4, 5, 267, 1870])
def test_a_random_program_gives_the_references_answers(seed):
    assert verdict(seed) == ("passed", "")


@pytest.mark.parametrize("seed", [2, 3])
def test_a_seed_decides_the_program(seed):
    assert program_of(seed).text == program_of(seed).text != program_of(seed + 2).text


def test_each_kind_of_fault_is_seen(internal_errors):
    program = program_of(0)
    program.calls = program.calls[:1]
    right = [array for array, _ in program.calls[0].expected]

    def status(run):
        return verdict(0, replace(program, build=lambda _compile: run))[0]

    def fail(_inputs):
        raise InternalError("made up")

    assert status(lambda _: right) == "passed"
    assert status(lambda _: [(array == 0).astype(array.dtype) for array in right]) == "wrong"
    assert status(lambda _: 1 / 0) == "crashed"
    assert status(fail) == "internal"
    internal_errors.clear()

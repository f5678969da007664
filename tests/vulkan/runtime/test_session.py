"""Plans written by hand, for what the executor must do whatever the compiler writes."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from targets import vulkan
from targets.vulkan.api.model import open_model
from targets.vulkan.plan.expression import evaluate
from targets.vulkan.plan.steps import (
    Alias,
    Allocate,
    Branch,
    Break,
    Copy,
    Dispatch,
    Loop,
    Plan,
    Port,
    Read,
    Source,
)
from targets.vulkan.runtime import open_device
from targets.vulkan.runtime.model_file import ModelFile
from targets.vulkan.runtime.session import Session
from tests.vulkan.graphs import statistics
from tests.vulkan.plan.released import RELEASED
from tests.vulkan.runtime.kernels import add, kernel_of

pytestmark = pytest.mark.device


def scalar(name, dtype="int64", value=None):
    return Port(name, dtype, (), numbers=(name if value is None else value,))


def vector(name, size="n", buffer=None):
    return Port(name, "int32", (size,), buffer or name)


def model_of(inputs, outputs, steps=()):
    sources = (Source("add", ("add",), 0),)
    return open_model(
        Plan("", tuple(inputs), tuple(outputs), (kernel_of(add),), sources, tuple(steps)), {}, 0
    )


def adding(source, result, amount, count="n"):
    kernel = kernel_of(add)
    buffers = tuple(result if binding.writes else source for binding in kernel.bindings)
    scalars = [amount if scalar.name == "amount" else count for scalar in kernel.scalars]
    return [Allocate(result, ("*", count, 4)), Dispatch(0, buffers, (*scalars, count), 0)]


OPERATORS = ["+", "-", "*", "//", "%", "truncdiv", "truncmod", "min", "max"]
OPERATORS += ["<<", ">>", "&", "|", "^", "==", "!=", "<", "<=", ">", ">="]
EDGES = [0, 1, -1, 2, -2, 63, 64, 2**31, 2**32, -(2**32), 3037000500, 2**62, 2**63 - 1, -(2**63)]
integers = st.one_of(st.sampled_from(EDGES), st.integers(-99, 99), st.integers(-(2**63), 2**63 - 1))


@pytest.fixture(scope="module")
def calculators():
    exprs = [(name, "a", "b") for name in OPERATORS]
    exprs += [("clz", "a", 32), ("clz", "a", 64), ("select", ("<", "a", 0), "b", 7)]
    return {expr: model_of([scalar("a"), scalar("b")], [scalar("y", value=expr)]) for expr in exprs}


@pytest.mark.one_driver
@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(integers, integers)
def test_integers_are_exact_or_refused(calculators, a, b):
    for expr, model in calculators.items():
        expected = evaluate(expr, {"a": a, "b": b})
        if -(2**63) <= expected < 2**63:
            assert model(a, b) == expected, expr
        else:
            with pytest.raises(vulkan.InputError, match="does not fit 64 bits"):
                model(a, b)


@pytest.mark.one_driver
def test_a_select_evaluates_only_its_choice_and_a_huge_integer_is_not_computed_with():
    square = ("select", ("<", "a", 1000), ("*", "a", "a"), "a")
    model = model_of(
        [scalar("a", "uint64")], [scalar("y", "uint64", square), scalar("z", "float64", ("float", "a"))]
    )
    assert model(30) == (900, 30) and model(2**64 - 1) == (2**64 - 1, 2.0**64)
    with pytest.raises(vulkan.InputError, match="does not fit 64 bits"):
        model_of([scalar("a", "uint64")], [scalar("y", "uint64", ("-", "a", 1))])(2**63)
    with pytest.raises(vulkan.InputError, match="300, which does not fit its int8"):
        model_of([scalar("a")], [scalar("y", "int8", "a")])(300)


@pytest.mark.one_driver
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_scalars_of_16_bits_are_read_and_rounded_as_numpy_does(dtype):
    name, generator = np.dtype(dtype).name, np.random.default_rng(0)
    widen = model_of([scalar("a", name)], [scalar("y", "float64", "a")])
    narrow = model_of([scalar("a", "float32")], [scalar("y", name, "a")])
    bits = np.uint16(
        [0, 1, 0x8000, 0x7BFF, 0x7C00, 0x7F7F, 0x7F80, 0xFFFF, *generator.integers(1 << 16, size=60)]
    )
    with np.errstate(all="ignore"):
        for value in bits.view(dtype):
            np.testing.assert_array_equal(widen(value), value.astype("float64"))
            for near in np.float32(value) * np.float32([1, 1 + 2**-11, 1 + 2**-8, 0.5, 1.5]):
                assert np.array_equal(
                    narrow(near).astype("f8"), near.astype(dtype).astype("f8"), equal_nan=True
                )


@pytest.mark.one_driver
def test_constants_that_json_lacks():
    specials = [np.inf, -np.inf, np.nan]
    outputs = [scalar(f'"NaN{i}\\', "float32", value) for i, value in enumerate(specials)]
    np.testing.assert_array_equal(list(model_of([], outputs).run({}).values()), specials)


def test_a_loop_carries_tensors_from_one_iteration_to_the_next():
    body = [*adding("carried", "next", "i"), Alias("carried", "next")]
    steps = [Alias("carried", "x"), Loop("i", 0, "count", tuple(body))]
    model = model_of([vector("x"), scalar("count")], [vector("y", buffer="carried")], steps)
    for count in (0, 1, 2, 300):
        assert model([5, 6], count).tolist() == [5 + sum(range(count)), 6 + sum(range(count))]
    assert statistics(model).arena_bytes <= 3 * 256


def test_a_loop_ends_on_what_it_reads():
    """The longest is beyond the segments that a session keeps."""
    done = Branch((">=", "first", 100), (Break(),), ())
    body = [
        Read(("first",), "carried", "int32"),
        done,
        *adding("carried", "next", 1),
        Alias("carried", "next"),
    ]
    steps = [Alias("carried", "x"), Loop("i", 0, 2**62, tuple(body))]
    model = model_of([vector("x")], [vector("y", buffer="carried"), scalar("count", value="i")], steps)
    for start in (97, 100, 20, 20, 97):
        result, count = model([start, 0])
        assert (result.tolist(), count) == ([100, 100 - start], 100 - start)
    recordings = statistics(model).recordings
    assert model([97, 1])[0].tolist() == [100, 4] and statistics(model).recordings == recordings


def test_ranges_of_a_buffer_are_bound_and_copied():
    steps = [
        Alias("tail", "x", offset=256),
        *adding("tail", "sums", 1000, count=6),
        Allocate("y", 32),
        Copy("x", "y", 8),
        Alias("rest", "y", offset=8, size=24),
        Copy("sums", "rest", 24),
    ]
    model = model_of([vector("x", 70)], [vector("y", 8)], steps)
    assert model(np.arange(70)).tolist() == [0, 1, *range(1064, 1070)]


@pytest.mark.one_driver
@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (lambda: [Alias("y", "x", offset=4, size=16)], "reaches beyond the buffer 'x'"),
        (lambda: [Alias("y", "x", size=8)], "reaches beyond the buffer 'y'"),
        (lambda: [Alias("part", "x", offset=4), *adding("part", "y", 1)], "not aligned"),
        (lambda: [Alias("y", "x", offset=4), Copy("x", "y", 8)], "onto the bytes that it reads"),
        (lambda: [Branch(0, (Allocate("y", 16),), ())], "without having made it"),
    ],
)
def test_a_plan_that_strays_is_refused(steps, message):
    with pytest.raises(vulkan.ModelError, match=message):
        model_of([vector("x")], [vector("y")], steps())([1, 2, 3, 4])


@pytest.mark.one_driver
def test_kept_recordings_are_bounded_by_their_commands():
    steps = [Allocate("y", 4), Loop("i", 0, "count", (Copy("x", "y", 4),))]
    model = model_of([vector("x"), scalar("count")], [vector("y", 1)], steps)
    for count in (3000, 3001, 3002):
        model._open().prepare([np.int32([1]), np.array(count)])
    assert statistics(model).kept_commands == 3001 + 3002


@pytest.mark.one_driver
def test_a_loop_that_would_never_end_is_refused():
    model = model_of([scalar("count")], [], [Loop("i", 0, "count", ())])
    with pytest.raises(vulkan.UnsupportedError, match="Pass shorter sequences"):
        model(2**62)
    assert model(3) == ()


def test_entry_points_share_state_and_sessions_do_not():
    file, x = ModelFile.open(RELEASED / "version3.rvk"), np.float32([10, 20, 30])
    first, second = Session(file, open_device()), Session(file, open_device())

    def total(session):
        return session.run([], entry=2)[0][1].tolist()

    for _ in range(2):
        first.run([x], entry=1)
    assert (total(first), total(second)) == ([21, 38, 63], [1, -2, 3])
    first.reset()
    assert total(first) == [1, -2, 3]


def test_state_without_a_weight_starts_as_zeros():
    plan = model_of([vector("x", 2)], [vector("y", 2)], [*adding("x", "y", 1, 2), Copy("y", "x", 8)])._plan
    session = open_model(plan.with_inputs_as_state(["x"]), {}, 0)._open()
    assert [session.run([])[0][1].tolist() for _ in range(2)] == [[1, 1], [2, 2]]
    session.reset()
    assert session.run([])[0][1].tolist() == [1, 1]

from dataclasses import replace

import numpy as np
import pytest

from targets import vulkan
from targets.vulkan import runtime
from targets.vulkan.device.info import Feature
from targets.vulkan.plan.kernel import GUARANTEED_GRID
from tests.vulkan.runtime.kernels import add, kernel_of, record_add, scramble

pytestmark = pytest.mark.device


@pytest.fixture
def device():
    return runtime.open_device()


@pytest.fixture
def pipeline(device):
    return device.build(kernel_of(add))


def quarters(device):
    """Four neighbouring tensors in one buffer, holding 0, 1, 2 and 3."""
    whole = device.upload(np.repeat(np.arange(4, dtype=np.int32), 64))
    return whole, [whole.view(256 * i, 256) for i in range(4)]


@pytest.mark.parametrize(
    ("moves", "barriers", "expected"),
    [
        pytest.param([(0, 1), (2, 3)], 0, [0, 10, 2, 12], id="neighbours"),
        pytest.param([(0, 1), (0, 2)], 0, [0, 10, 10, 3], id="read after read"),
        pytest.param([(0, 1), (1, 2)], 1, [0, 10, 20, 3], id="read after write"),
        pytest.param([(0, 1), (2, 0)], 1, [12, 10, 2, 3], id="write after read"),
        pytest.param([(0, 1), (2, 1)], 1, [0, 12, 2, 3], id="write after write"),
        pytest.param([(0, 1), (1, 2), (1, 3)], 1, [0, 10, 20, 20], id="one barrier serves both"),
    ],
)
def test_barriers_stand_at_hazards_and_nowhere_else(device, pipeline, moves, barriers, expected):
    whole, tensors = quarters(device)
    recording = device.record()
    for source, result in moves:
        record_add(recording, pipeline, tensors[source], tensors[result], 10)
    recording.run()
    assert recording.barriers == barriers
    np.testing.assert_array_equal(whole.read([256], "int32"), np.repeat(expected, 64))


def test_a_long_recording_is_cut_into_submits_and_replays():
    device = runtime.Device(0, submit_work=2.5 * 64 * (1 + kernel_of(add).work))
    pipeline, recording = device.build(kernel_of(add)), device.record()
    _, (a, b, *_) = quarters(device)
    for _ in range(5):
        record_add(recording, pipeline, a, b, 1)
        record_add(recording, pipeline, b, a, 1)
    recording.run()
    recording.run()
    assert recording.submits == 5
    assert (a.read([64], "int32") == 20).all()


@pytest.mark.parametrize("timed", [False, True])
def test_a_long_dispatch_is_cut_too(timed):
    device = runtime.Device(0, submit_work=10 * (1 + kernel_of(add).work))
    numbers, result, recording = np.arange(95, dtype=np.int32), device.allocate(4 * 95), device.record(timed)
    record_add(recording, device.build(kernel_of(add)), device.upload(numbers), result, 7)
    recording.run()
    assert recording.submits == 10 and len(recording.times()) == timed
    np.testing.assert_array_equal(result.read([95], "int32"), numbers + 7)


def test_more_dispatches_than_one_pool_of_descriptors_or_queries(device, pipeline):
    _, (a, b, *_) = quarters(device)
    recording = device.record(timed=True)
    for _ in range(150):
        record_add(recording, pipeline, a, b, 1)
        record_add(recording, pipeline, b, a, 1)
    recording.run()
    assert (a.read([64], "int32") == 300).all()
    assert len(recording.times()) == 300
    assert min(recording.times()) >= 0 and sum(recording.times()) > 0


def test_a_grid_past_the_guarantee_runs_in_pieces(device, pipeline):
    numbers = np.arange(2 * GUARANTEED_GRID + 7, dtype=np.int32)
    result, recording = device.allocate(numbers.nbytes), device.record()
    record_add(recording, pipeline, device.upload(numbers), result, -3)
    recording.run()
    np.testing.assert_array_equal(result.read(numbers.shape, "int32"), numbers - 3)


def test_an_empty_grid_launches_nothing(device, pipeline):
    recording = device.record()
    record_add(recording, pipeline, device.allocate(0), device.allocate(0), 1)
    recording.run()
    assert recording.submits == 0


@pytest.mark.parametrize(
    ("amount", "message"),
    [(2**31, "2147483648 does not fit amount"), (-(2**31) - 1, "not fit"), (1.0, "an integer")],
)
def test_a_scalar_that_is_not_of_its_type_is_refused(device, pipeline, amount, message):
    _, (a, b, *_) = quarters(device)
    with pytest.raises(vulkan.InputError, match=message):
        record_add(device.record(), pipeline, a, b, amount)


def test_a_wrong_count_of_arguments_is_refused(device, pipeline):
    with pytest.raises(vulkan.InputError, match="takes 2 tensors"):
        device.record().dispatch(pipeline, [device.allocate(4)], [1])


def test_a_tensor_of_another_device_is_refused(device, pipeline):
    with pytest.raises(vulkan.InputError, match="another device"):
        record_add(device.record(), pipeline, device.allocate(4), runtime.Device(0).allocate(4), 1)


def test_a_tensor_past_the_binding_limit_is_refused(monkeypatch):
    monkeypatch.setenv("RELAX_VULKAN_POISON", "0")
    device = runtime.Device(0)
    # On some drivers the limit on one allocation is the same, and comes first.
    with pytest.raises(vulkan.UnsupportedError, match=r"(binds|allocates) at most \d+"):
        large = device.allocate(device.info.max_storage_buffer_bytes + 16)
        record_add(device.record(), device.build(kernel_of(add)), device.allocate(4), large, 1)


@pytest.mark.parametrize("rounds", [60_000, 70_000])
def test_a_long_loop_is_right_or_refused(device, rounds):
    """This also holds the table of quirks to what each driver does."""
    result, recording = device.upload(np.int32([0])), device.record()
    pipeline = device.build(kernel_of(scramble))
    if rounds > (device.info.loop_budget or rounds):
        with pytest.raises(vulkan.UnsupportedError, match="silently stops loops after 65535"):
            recording.dispatch(pipeline, [result], [rounds, 1])
        return
    recording.dispatch(pipeline, [result], [rounds, 1])
    recording.run()
    expected = 0
    for k in range(rounds):
        expected = (expected * 31 + k) % 2**32
    assert result.read([], "uint32") == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": frozenset({Feature.FLOAT64})}, "needs shaderFloat64, which .* lacks"),
        ({"subgroup_size": 3}, "needs subgroups of 3"),
        ({"matrix_shape": (3, 3, 3)}, r"matrices of \(3, 3, 3\)"),
        ({"shared_bytes": 1 << 30}, "bytes of shared memory"),
        ({"workgroup_size": (64, 64, 64)}, "262144 invocations"),
        ({"argument_bytes": 1 << 16}, "push constants"),
    ],
)
def test_a_kernel_that_the_device_cannot_run_is_not_built(device, change, message):
    kernel = replace(kernel_of(add), **{"features": frozenset()} | change)
    with pytest.raises(vulkan.UnsupportedError, match=message):
        runtime.check_fits(kernel, replace(device.info, features=frozenset()))
    if "features" not in change:
        with pytest.raises(vulkan.UnsupportedError, match=message):
            device.build(kernel)

import numpy as np
import pytest

from targets import vulkan
from targets.vulkan import runtime
from targets.vulkan.plan.file import ALIGNMENT

pytestmark = pytest.mark.device
MIB = 1 << 20


@pytest.fixture(params=["staging", "unified"])
def device(request, monkeypatch):
    monkeypatch.setenv("RELAX_VULKAN_MEMORY", request.param)
    device = runtime.Device(0)
    assert device.unified_memory == (request.param == "unified")
    return device


@pytest.mark.parametrize("size", [0, 1, 3, 257, 9 * MIB + 5])
def test_bytes_come_back(device, size):
    data = np.random.default_rng(size).integers(0, 256, size, np.uint8)
    np.testing.assert_array_equal(device.upload(data).read([size], "uint8"), data)


def test_a_write_to_a_view_leaves_its_neighbours(device):
    buffer = device.upload(np.zeros(12, np.uint8))
    buffer.view(5, 3).write(np.uint8([7, 8, 9]))
    assert buffer.read([12], "uint8").tolist() == [0, 0, 0, 0, 0, 7, 8, 9, 0, 0, 0, 0]


def test_copies_stay_inside_the_buffer(device):
    buffer = device.allocate(8)
    for stray in (
        lambda: buffer.write(np.zeros(3, "f4")),
        lambda: buffer.read([3], "f4"),
        lambda: buffer.view(-4, 4),
    ):
        with pytest.raises(vulkan.InputError, match="outside a buffer of 8 bytes"):
            stray()


def test_fresh_and_reused_memory_is_poisoned(device):
    device.upload(np.ones(100, np.float32))
    assert np.isnan(device.allocate(400).read([100], "float32")).all()


def test_more_buffers_than_vulkan_promises_allocations(monkeypatch):
    monkeypatch.setenv("RELAX_VULKAN_POISON", "0")
    device = runtime.Device(0)
    buffers = [device.allocate(4) for _ in range(5000)]
    assert len(buffers) * ALIGNMENT < device.reserved_bytes == 16 * MIB


def test_live_buffers_never_overlap_and_freed_memory_returns(device):
    generator, live = np.random.default_rng(0), {}
    for label in range(200):
        size = int(generator.choice([100, 5000, MIB, 3 * MIB, 5 * MIB], p=[0.4, 0.3, 0.2, 0.05, 0.05]))
        live[label] = device.upload(np.full(size, label, np.uint8))
        if generator.random() < 0.45:
            del live[generator.choice(list(live))]
    assert all((buffer.read([buffer.size], "uint8") == label).all() for label, buffer in live.items())
    assert device.reserved_bytes > 32 * MIB
    live.clear()
    # One block of device memory stays, and one of staging memory.
    assert device.reserved_bytes == (16 if device.unified_memory else 32) * MIB


def test_a_buffer_too_large_is_refused_by_size(device):
    with pytest.raises(vulkan.UnsupportedError, match=f"buffer of {1 << 50} bytes"):
        device.allocate(1 << 50)


def test_a_switch_with_an_unknown_value_is_refused(monkeypatch):
    monkeypatch.setenv("RELAX_VULKAN_MEMORY", "fast")
    with pytest.raises(vulkan.InputError, match="staging or unified"):
        runtime.Device(0)

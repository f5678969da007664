import pytest

from targets.vulkan import runtime


@pytest.fixture(scope="session")
def radv():
    """AMD's compiler for RDNA3. Nothing runs on it."""
    device = runtime.open_device()
    assert "RADV NAVI31" in device.info.name and device.info.mma_shapes, "Run these with `make test-radv`."
    return device

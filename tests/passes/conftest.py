import zlib

import pytest
import tvm
from tvm import relax

from targets import vulkan
from tests.drivers import QUICK_LLVM
from tests.passes.support import CPU, Backend

_VULKAN = pytest.param("vulkan", marks=[pytest.mark.device, pytest.mark.all_drivers])


def _backend(name, test):
    if name == "vulkan":
        # These tests are about graphs, not drivers, so they share the devices in sight out among them.
        index = zlib.crc32(test.encode()) % max(1, len(vulkan.devices()))
        target = vulkan.target(index)
        return Backend(target.with_host(QUICK_LLVM), vulkan.pipeline(target), tvm.vulkan(index))
    if name == "cpu":
        return CPU
    # TVM's own pipeline cannot build a local function unless it is lifted out first.
    return Backend(
        QUICK_LLVM,
        tvm.transform.Sequential([relax.transform.LambdaLift(), relax.get_pipeline("default")]),
        tvm.cpu(),
    )


@pytest.fixture(params=["cpu", _VULKAN])
def our_backend(request):
    """Each of our pipelines, for what TVM's own lowering gets wrong."""
    return _backend(request.param, request.node.nodeid)


@pytest.fixture(params=["stock", "cpu", _VULKAN])
def backend(request):
    """Each of our pipelines, and TVM's own."""
    return _backend(request.param, request.node.nodeid)

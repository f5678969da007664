"""The entry to the SPIR-V emitter for both flows, the virtual machine's and the plan's."""

from __future__ import annotations

from collections.abc import Callable

from tvm.tirx import PrimFunc

from targets.vulkan.compiler.spirv.translator.statements import emit
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.plan.kernel import Kernel

# Each observer is called with every kernel. The tests validate SPIR-V this way.
observers: list[Callable[[Kernel], None]] = []


def emit_kernel(name: str, func: PrimFunc, device: DeviceInfo) -> Kernel:
    kernel = emit(name, func, device)
    announce(kernel)
    return kernel


def announce(kernel: Kernel) -> None:
    """Show a kernel to the observers. A plan's kernels may come from another process, or from the cache."""
    for observer in observers:
        observer(kernel)

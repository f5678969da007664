"""Device TIR to SPIR-V words. `module`, `builder`, `grammar` and `disassembly` need no TVM."""

from __future__ import annotations

from typing import TYPE_CHECKING

from targets.vulkan.spirv.disassembly import disassemble

if TYPE_CHECKING:
    from tvm.tirx import PrimFunc

    from targets.vulkan.device import DeviceInfo
    from targets.vulkan.kernel import Kernel

__all__ = ["disassemble", "emit"]


def emit(name: str, func: PrimFunc, device: DeviceInfo) -> Kernel:
    from targets.vulkan.spirv import statements

    return statements.emit(name, func, device)

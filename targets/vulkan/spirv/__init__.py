"""Device TIR to SPIR-V words."""

from targets.vulkan.spirv.disassembly import disassemble
from targets.vulkan.spirv.statements import emit

__all__ = ["disassemble", "emit"]

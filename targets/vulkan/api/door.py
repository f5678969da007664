"""The one door to the compiler. `door.driver` imports that module, and TVM with it, when it is first used.

Nothing outside imports these modules, so that a saved model loads and runs without TVM.
"""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

from targets.vulkan.errors import UnsupportedError
from targets.vulkan.support import versions
from targets.vulkan.support.heap import collecting_once

if TYPE_CHECKING:
    from targets.vulkan import plugin as plugin
    from targets.vulkan.compiler import driver as driver
    from targets.vulkan.compiler import importing as importing
    from targets.vulkan.compiler import language as language
    from targets.vulkan.compiler import pipeline as pipeline
    from targets.vulkan.compiler import target as target
    from targets.vulkan.compiler.spirv import codegen as codegen
    from targets.vulkan.compiler.spirv.writer import disassembly as disassembly
    from targets.vulkan.onnxruntime_provider import partitioning as partitioning
    from targets.vulkan.tools.inspection import explanation as explanation
    from targets.vulkan.tools.inspection import layer_search as layer_search
    from targets.vulkan.tools.tuning import search as search

_MODULES = (
    "compiler.driver",
    "compiler.importing",
    "compiler.pipeline",
    "compiler.target",
    "compiler.language",
    "compiler.spirv.codegen",
    "compiler.spirv.writer.disassembly",
    "onnxruntime_provider.partitioning",
    "tools.inspection.explanation",
    "tools.inspection.layer_search",
    "tools.tuning.search",
    "plugin",
)


def __getattr__(name: str) -> ModuleType:
    for path in _MODULES:
        if path.rpartition(".")[2] == name:
            if find_spec("targets.vulkan.compiler") is None:
                raise UnsupportedError(
                    "This is relax-vulkan-runtime, which only loads and runs saved models. "
                    "To compile, uninstall it and install relax-vulkan."
                )
            with collecting_once():
                versions.require_tvm()
                return import_module(f"targets.vulkan.{path}")
    raise AttributeError(name)

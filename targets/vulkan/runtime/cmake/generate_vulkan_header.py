"""Write vulkan_core.h from Khronos's registry, so that a build needs no Vulkan SDK."""

import sys
from importlib.resources import files
from pathlib import Path

from vulkan_object.cgenerator import CGeneratorOptions, COutputGenerator
from vulkan_object.reg import Registry
from vulkan_object.vkconventions import VulkanConventions

EXTENSIONS = [
    "VK_AMD_shader_core_properties",
    "VK_AMD_shader_core_properties2",
    "VK_ARM_shader_core_builtins",
    "VK_NV_shader_sm_builtins",
    "VK_EXT_debug_utils",
    "VK_EXT_layer_settings",
    "VK_EXT_subgroup_size_control",
    "VK_KHR_8bit_storage",
    "VK_KHR_buffer_device_address",
    "VK_KHR_cooperative_matrix",
    "VK_KHR_driver_properties",
    "VK_KHR_pipeline_executable_properties",
    "VK_KHR_portability_enumeration",
    "VK_KHR_shader_float16_int8",
    "VK_KHR_shader_float_controls",
    "VK_KHR_shader_integer_dot_product",
    "VK_KHR_vulkan_memory_model",
]

PLATFORM = """\
#include <stddef.h>
#include <stdint.h>
#define VKAPI_ATTR
#ifdef _WIN32
#define VKAPI_CALL __stdcall
#else
#define VKAPI_CALL
#endif
#define VKAPI_PTR VKAPI_CALL
"""


def generate(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "vk_platform.h").write_text(PLATFORM)
    extensions = f"^({'|'.join(EXTENSIONS)})$"
    options = CGeneratorOptions(
        conventions=VulkanConventions(),
        filename="vulkan_core.h",
        directory=str(folder),
        apiname="vulkan",
        addExtensions=extensions,
        emitExtensions=extensions,
        prefixText=[],
        protectFeature=False,
        protectProto="#ifndef",
        protectProtoStr="VK_NO_PROTOTYPES",
        apicall="VKAPI_ATTR ",
        apientry="VKAPI_CALL ",
        apientryp="VKAPI_PTR *",
    )
    registry = Registry(COutputGenerator(diagFile=None), options)
    registry.loadFile(str(files("vulkan_object") / "vk.xml"))
    registry.apiGen()


if __name__ == "__main__":
    generate(Path(sys.argv[1]))

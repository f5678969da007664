from __future__ import annotations

from targets.vulkan import api
from targets.vulkan.cli import display, options


def devices(as_json: options.Json = False) -> None:
    """List the Vulkan devices, best first."""
    api.device_info(0)  # Says what to do if there is none.
    if as_json:
        display.print_json({"devices": [info.to_json() for info in api.devices()]})
        return
    for index, info in enumerate(api.devices()):
        print(f"{index}: {info.name}")
        print(f"   driver    {info.driver or 'unnamed'}")
        print(f"   class     {info.device_class.value}")
        print(f"   threads   {info.max_invocations} a workgroup, {info.subgroup_size} a subgroup")
        print(f"   shared    {info.max_shared_bytes >> 10} KiB a workgroup")
        print(f"   tensors   up to {info.max_storage_buffer_bytes >> 20} MiB")
        print(f"   features  {', '.join(sorted(feature.value for feature in info.features)) or 'none'}")

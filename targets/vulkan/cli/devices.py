from __future__ import annotations

from dataclasses import asdict

from targets.vulkan import api
from targets.vulkan.cli import display, options


def devices(as_json: options.Json = False) -> None:
    """List the Vulkan devices, best first."""
    api.device_info(0)  # Says what to do if there is none.
    found = [asdict(info) | {"features": sorted(f.value for f in info.features)} for info in api.devices()]
    if as_json:
        display.print_json({"devices": found})
        return
    for index, info in enumerate(found):
        print(f"{index}: {info['name']}")
        print(f"   driver    {info['driver'] or 'unnamed'}")
        print(f"   class     {info['device_class'].value}")
        print(
            f"   limits    {info['max_invocations']} invocations, subgroups of {info['subgroup_size']}, "
            f"{info['max_shared_bytes'] >> 10} KiB shared, "
            f"{info['max_storage_buffer_bytes'] >> 20} MiB a tensor"
        )
        print(f"   features  {', '.join(info['features']) or 'none'}")

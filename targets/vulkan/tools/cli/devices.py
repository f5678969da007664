from __future__ import annotations

from typing import Annotated

import typer

from targets.vulkan.api import functions as api
from targets.vulkan.errors import DeviceError
from targets.vulkan.runtime.diagnosis import findings
from targets.vulkan.tools.cli import display, options


def devices(
    diagnose: Annotated[
        bool, typer.Option("--diagnose", help="Examine each driver, as is done when there is no device.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """List the Vulkan devices, best first, or say why there are none."""
    try:
        api.device_info(0)
    except DeviceError:
        diagnose = True
        raise
    finally:
        for finding in findings() if diagnose else ():
            display.note(finding)
    if as_json:
        display.print_json({"devices": [info.to_json() for info in api.devices()]})
        return
    for index, info in enumerate(api.devices()):
        display.print_text(f"{index}: {info.name}")
        display.print_text(f"   driver    {info.driver or 'unnamed'}")
        display.print_text(f"   configs   {info.device_class.value}")
        display.print_text(f"   cores     {info.cores or 'not reported'}")
        display.print_text(
            f"   threads   {info.max_invocations} a workgroup, {info.subgroup_size} a subgroup"
        )
        display.print_text(f"   shared    {info.max_shared_bytes >> 10} KiB a workgroup")
        display.print_text(f"   memory    {(info.memory_bytes or 0) >> 20} MiB")
        display.print_text(f"   tensors   up to {info.max_storage_buffer_bytes >> 20} MiB")
        display.print_text(
            f"   features  {', '.join(sorted(feature.value for feature in info.features)) or 'none'}"
        )

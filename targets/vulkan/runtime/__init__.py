"""Runs plans on a device: memory, pipelines, recordings and the executor. It needs no TVM."""

from targets.vulkan.runtime.discovery import (
    find_device,
    list_devices,
    refuse_if_forked,
    take_validation_messages,
)
from targets.vulkan.runtime.objects import Buffer, Device, Pipeline, Recording, open_device

__all__ = [
    "Buffer",
    "Device",
    "Pipeline",
    "Recording",
    "find_device",
    "list_devices",
    "open_device",
    "refuse_if_forked",
    "take_validation_messages",
]

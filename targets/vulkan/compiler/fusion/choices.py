"""Chooses each kernel's config: from the tuning records if they have one, and else by its family."""

from __future__ import annotations

from typing import Any

from tvm import tirx

from targets.vulkan.compiler.fusion.assembly import Either, GroupKernel
from targets.vulkan.compiler.kernels.scenario import Scenario, SizeHints
from targets.vulkan.compiler.kernels.variants import variants_of
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.device.records import Records, recorded_config


def config_for(kernel: GroupKernel, scenario: Scenario, records: Records) -> Any:
    configs = kernel.anchor.configs(scenario)
    return recorded_config(records, kernel.signature(scenario.hints), kernel.anchor.signature, configs)


def choose(kernel: GroupKernel, device: DeviceInfo, hints: SizeHints, records: Records) -> Any:
    """A config, or a choice among several. Under a profile, a device takes tensor cores if it has them."""
    choice = _by_size(kernel, device, hints, records)[0]
    shapes = device.optional_mma_shapes if kernel.anchor.may_use_tensor_cores else ()
    for number, shape in reversed(list(enumerate(shapes))):
        better, configs = _by_size(kernel, device.with_tensor_cores(shape), hints, records)
        if any(getattr(config, "mma", None) for config in configs):
            choice = Either(tirx.call_pure_extern("bool", "has_optional_mma_shape", number), better, choice)
    return choice


def _by_size(
    kernel: GroupKernel, device: DeviceInfo, hints: SizeHints, records: Records
) -> tuple[Any, list[Any]]:
    """The choice among the kernel's size variants, and the configs in it."""
    variants = variants_of(kernel.anchor, kernel.scenario(device, hints))
    *smaller, choice = configs = [config_for(kernel, variant.scenario, records) for variant in variants]
    for variant, config in reversed(list(zip(variants, smaller, strict=False))):
        choice = Either(kernel.anchor.varying_size <= variant.limit, config, choice)
    return choice, configs

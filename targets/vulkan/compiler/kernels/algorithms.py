"""Chooses between direct convolution and Winograd's, before the weight is transformed for one of them."""

from __future__ import annotations

import math

from relax_passes.ir.sizes import is_fixed
from targets.vulkan.compiler.kernels import winograd
from targets.vulkan.compiler.kernels.convolution import Convolution
from targets.vulkan.compiler.kernels.family import Anchor, dtype_of, shape_of
from targets.vulkan.compiler.kernels.gemm import search_space
from targets.vulkan.compiler.kernels.gemm.cost_model import GemmWorkload
from targets.vulkan.compiler.kernels.machine import Machine
from targets.vulkan.compiler.kernels.operands import Layout
from targets.vulkan.compiler.kernels.scenario import SizeHints
from targets.vulkan.compiler.kernels.tir import ceil_div
from targets.vulkan.device.info import DeviceClass, DeviceInfo
from targets.vulkan.device.records import Records

# An algorithm is named by the outputs along each side of its Winograd tile.
DIRECT = 0
ALGORITHMS = (4, 2, DIRECT)
_MIN_CHANNELS = 32
# On CPU drivers each transformed weight must be used by enough tiles to repay its being larger.
_CPU_CHANNELS = 64
_CPU_TILES = 32
_FLOAT_BYTES = 4
_PANELS = Layout(32, is_k_major=False, has_adjacent_rows=True)


def choose_algorithm(convolution: Convolution, device: DeviceInfo, hints: SizeHints, records: Records) -> int:
    offered = _ranked(convolution, device, hints)
    recorded = records.get(algorithm_key(convolution, hints) or "", {}).get("winograd_tile")
    return next((tile for tile in offered if tile == recorded), offered[0])


def algorithm_key(anchor: Anchor, hints: SizeHints) -> str | None:
    """The key of the tuning record that chooses the algorithm, or None if there is no choice.

    The key is the same under each algorithm.
    """
    if not isinstance(anchor, winograd.Winograd) and not (
        type(anchor) is Convolution and _suits_winograd(anchor)
    ):
        return None
    sizes = shape_of(anchor.inputs[0]), anchor.shape
    return f"algorithm {sizes[0]} -> {sizes[1]}{hints.format_values(sizes)}"


def algorithm_record(tile: int) -> dict[str, int]:
    return {"winograd_tile": tile}


def algorithm_of(anchor: Anchor) -> int:
    return anchor.tile if isinstance(anchor, winograd.Winograd) else DIRECT


def _suits_winograd(convolution: Convolution) -> bool:
    """Whether Winograd applies to the convolution. Only float32 does: float16 would lose too many digits."""
    is_plain = convolution.strides == convolution.dilation == [1, 1] and convolution.groups == 1
    is_single = {convolution.dtype, *map(dtype_of, convolution.inputs)} == {"float32"}
    channels = convolution.in_channels_per_group, convolution.out_channels_per_group
    is_wide = is_fixed(*channels) and min(channels) >= _MIN_CHANNELS
    return is_plain and is_single and is_wide and convolution.window == [winograd.WINDOW] * 2


def _ranked(convolution: Convolution, device: DeviceInfo, hints: SizeHints) -> list[int]:
    if not _suits_winograd(convolution):
        return [DIRECT]
    channels = convolution.in_channels_per_group, convolution.out_channels_per_group
    images = convolution.shape[convolution.axes.outer]

    def tile_count(tile: int) -> int:
        return hints.of(
            math.prod([images, *(ceil_div(size, tile or 1) for size in convolution.output_sizes)])
        )

    def fits(tile: int) -> bool:
        weight_bytes = _FLOAT_BYTES * (tile + 2) ** 2 * math.prod(channels)
        return max(2 * weight_bytes, winograd.MAX_SCRATCH_BYTES) <= device.max_storage_buffer_bytes

    def cpu_rank(tile: int) -> bool:
        return tile != DIRECT and (min(channels) < _CPU_CHANNELS or tile_count(tile) < _CPU_TILES)

    def cycles(tile: int) -> float:
        points, taps = (1, winograd.WINDOW**2) if tile == DIRECT else ((tile + 2) ** 2, 1)
        types = ("float32", "float32")
        rows = tile_count(tile)
        workload = GemmWorkload(
            points, rows, channels[1], channels[0], taps, Layout(32), _PANELS, types, "float32"
        )
        product = next(iter(search_space.ranked(workload, device).values()))
        transforms = (
            _FLOAT_BYTES * count * rows * (points + tile**2) for count in channels if tile != DIRECT
        )
        return product + sum(map(Machine.of(device).cycles_to_stream, transforms))

    offered = [tile for tile in ALGORITHMS if tile == DIRECT or fits(tile)]
    return sorted(offered, key=cpu_rank if device.device_class == DeviceClass.CPU else cycles)

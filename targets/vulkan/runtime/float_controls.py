"""Asks the driver to preserve infinities and NaN in a kernel, wherever the device offers that.

It is added when a pipeline is built, so that a model compiled for a profile gets it too.
"""

from __future__ import annotations

import struct

from targets.vulkan.device.info import DeviceInfo, Feature

_FEATURES = {16: Feature.PRESERVE_NAN16, 32: Feature.PRESERVE_NAN32, 64: Feature.PRESERVE_NAN64}
_HEADER_WORDS = 5
_OP_EXTENSION, _OP_ENTRY_POINT, _OP_EXECUTION_MODE, _OP_CAPABILITY = 10, 15, 16, 17
_OP_TYPE_FLOAT, _OP_FUNCTION = 22, 54
_PRESERVING_CAPABILITY, _PRESERVING_MODE = 4466, 4461
_EXTENSION = struct.unpack("<6I", b"SPV_KHR_float_controls\0\0")


def _instruction(op: int, *operands: int) -> list[int]:
    return [(len(operands) + 1) << 16 | op, *operands]


def preserving_special_values(spirv: bytes, device: DeviceInfo) -> bytes:
    words = memoryview(spirv).cast("I")
    # The operands of each kind of instruction before the code, and where the last of that kind ends.
    found: dict[int, list[list[int]]] = {}
    ends: dict[int, int] = {}
    position = _HEADER_WORDS
    while position < len(words) and (op := words[position] & 0xFFFF) != _OP_FUNCTION:
        ends[op] = position + max(1, words[position] >> 16)
        found.setdefault(op, []).append(words[position + 1 : ends[op]].tolist())
        position = ends[op]

    widths = [width for _, width in found.get(_OP_TYPE_FLOAT, ()) if _FEATURES.get(width) in device.features]
    # Kernels in files of formats 1 and 2 may ask for it themselves.
    if not widths or [_PRESERVING_CAPABILITY] in found[_OP_CAPABILITY]:
        return spirv
    declarations = _instruction(_OP_CAPABILITY, _PRESERVING_CAPABILITY)
    if list(_EXTENSION) not in found.get(_OP_EXTENSION, ()):
        declarations += _instruction(_OP_EXTENSION, *_EXTENSION)
    main = found[_OP_ENTRY_POINT][0][1]
    modes = [word for n in widths for word in _instruction(_OP_EXECUTION_MODE, main, _PRESERVING_MODE, n)]
    first, second = 4 * ends[_OP_CAPABILITY], 4 * ends[_OP_ENTRY_POINT]
    return b"".join(
        [spirv[:first], _packed(declarations), spirv[first:second], _packed(modes), spirv[second:]]
    )


def _packed(words: list[int]) -> bytes:
    return struct.pack(f"<{len(words)}I", *words)

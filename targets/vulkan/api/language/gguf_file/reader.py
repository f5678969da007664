"""The `gguf` package's reader, made quick on the long lists of a vocabulary."""

from __future__ import annotations

import struct
from functools import cache
from pathlib import Path
from typing import Any

from targets.vulkan.api.language.reading import optional
from targets.vulkan.errors import ModelError

# The longest real lists are merges, of which there are half as many.
_MAX_LIST_LENGTH = 1 << 20
# A list starts with the type of its entries and their count, and a string with its bytes.
_LIST_HEADER = struct.Struct("<IQ")
_STRING_HEADER = struct.Struct("<Q")


def open_reader(path: Path) -> Any:
    """A `gguf.GGUFReader` of the file."""
    return _reader_class()(path)


@cache
def _reader_class() -> Any:
    gguf = optional("gguf")
    base: Any = gguf.GGUFReader
    kinds = gguf.GGUFValueType

    class Reader(base):
        """The package makes arrays of each list entry, which takes 10 s and 500 MB for Qwen's vocabulary.

        It also follows a damaged length for ever, past the end of the file.
        """

        def _get_field_parts(self, offset: int, kind: int) -> Any:
            """A value's bytes, its parts, the positions of the parts that are its data, and its types."""
            if self.endianess != gguf.GGUFEndian.LITTLE:
                raise ModelError(f"{self.data.filename} is big-endian. Use the little-endian file.")
            if kind != kinds.ARRAY:
                return super()._get_field_parts(offset, kind)
            entry_kind, count = _LIST_HEADER.unpack_from(self.data, offset)
            if count > _MAX_LIST_LENGTH:
                raise ValueError(f"a list has over {_MAX_LIST_LENGTH} entries")
            start = offset + _LIST_HEADER.size
            if entry_kind == kinds.STRING:
                parts, size = _strings(memoryview(self.data)[start:], count)
            elif dtype := self.gguf_scalar_to_np.get(entry_kind):
                parts = [self._get(start, dtype, count)]
                size = parts[0].nbytes
            else:
                raise ValueError(f"a list has entries of the type {entry_kind}")
            return _LIST_HEADER.size + size, parts, range(len(parts)), [kinds.ARRAY, kinds(entry_kind)]

    return Reader


def _strings(data: memoryview, count: int) -> tuple[list[Any], int]:
    """The first `count` strings of `data`, and the bytes that they take."""
    strings, end = [], 0
    for _ in range(count):
        start = end + _STRING_HEADER.size
        end = start + _STRING_HEADER.unpack_from(data, end)[0]
        strings.append(data[start:end])
    return strings, end

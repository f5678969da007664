"""Reads a GGUF file as the checkpoint that it was converted from."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from targets.vulkan.api.language.checkpoint import Checkpoint, checked_config
from targets.vulkan.api.language.generation_config import GenerationConfig
from targets.vulkan.api.language.gguf_file.config import read_config
from targets.vulkan.api.language.gguf_file.tensors import read_weights, stored_tensors
from targets.vulkan.api.language.gguf_file.vocabulary import end_tokens, read_tokenizer
from targets.vulkan.api.language.reading import damaged, optional
from targets.vulkan.errors import ModelError

_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")
# The ways in which a damaged file makes the reader, or arithmetic on its settings, fail.
_FAULTS = (OSError, ArithmeticError, AttributeError, IndexError, RecursionError, TypeError, ValueError)
# The longest real lists are merges, of which there are half as many.
_MAX_LIST_LENGTH = 1 << 20


def shard_names(name: str) -> list[str]:
    """The files of a model that may be split, given any one of them."""
    if not (match := _SHARD.fullmatch(name)):
        return [name]
    return [f"{match[1]}-{i + 1:05}-of-{match[2]}.gguf" for i in range(int(match[2]))]


def read_gguf(path: Path) -> Checkpoint:
    gguf = optional("gguf")
    files = [path.with_name(name) for name in shard_names(path.name)]
    try:
        readers = list(map(_reader, files))
        if readers[0].endianess != gguf.GGUFEndian.LITTLE:
            raise ModelError(f"{path} is big-endian. Use the little-endian file.")
        metadata = {key: field.contents() for key, field in readers[0].fields.items()}
        tensors = stored_tensors(files, readers)
        config = checked_config(read_config(metadata, tensors))
        weights = read_weights(tensors, config)
        tokenizer = read_tokenizer(metadata, path)
        generation = GenerationConfig(end_tokens(metadata), 1.0, [])
    except KeyError as error:
        raise damaged(path, f"it lacks {error}") from error
    except _FAULTS as error:
        raise damaged(path, f"it is not a whole GGUF file ({error})") from error
    return Checkpoint(path, config, tokenizer, generation, files, lambda: weights)


def _reader(file: Path) -> Any:
    gguf = optional("gguf")
    base: Any = gguf.GGUFReader

    class BoundedReader(base):
        """The package's own reader follows a damaged length for ever, also past the end of the file."""

        def _get_field_parts(self, offset: int, kind: int) -> Any:
            if kind == gguf.GGUFValueType.ARRAY and self._get(offset + 4, "uint64")[0] > _MAX_LIST_LENGTH:
                raise ValueError(f"a list has over {_MAX_LIST_LENGTH} entries")
            return super()._get_field_parts(offset, kind)

    return BoundedReader(file)

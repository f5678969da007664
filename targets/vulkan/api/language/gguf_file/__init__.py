"""Reads a GGUF file as the checkpoint that it was converted from."""

from __future__ import annotations

import re
import struct
from pathlib import Path

from targets.vulkan.api.language.checkpoint import Checkpoint, checked_config
from targets.vulkan.api.language.generation_config import GenerationConfig
from targets.vulkan.api.language.gguf_file.config import read_config
from targets.vulkan.api.language.gguf_file.reader import open_reader
from targets.vulkan.api.language.gguf_file.tensors import read_weights, stored_tensors
from targets.vulkan.api.language.gguf_file.vocabulary import end_tokens, read_tokenizer
from targets.vulkan.api.language.reading import damaged
from targets.vulkan.support.content import has_format

_MAGIC = b"GGUF"
_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")
# The ways in which a damaged file makes the reader, or arithmetic on its settings, fail.
_FAULTS = (OSError, ArithmeticError, AttributeError, IndexError, TypeError, ValueError, struct.error)


def shard_names(name: str) -> list[str]:
    """The files of a model that may be split, given any one of them."""
    if not (match := _SHARD.fullmatch(name)):
        return [name]
    return [f"{match[1]}-{i + 1:05}-of-{match[2]}.gguf" for i in range(int(match[2]))]


def is_gguf(path: Path) -> bool:
    try:
        return has_format(path, ".gguf", _MAGIC)
    except OSError as error:
        raise damaged(path, error) from error


def read_gguf(path: Path) -> Checkpoint:
    files = [path.with_name(name) for name in shard_names(path.name)]
    try:
        readers = list(map(open_reader, files))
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
    return Checkpoint(path, config, tokenizer, generation, files, lambda: weights, needs_every_weight=True)

"""Finds a checkpoint: on disk, or else on the Hugging Face hub."""

from __future__ import annotations

import os
from pathlib import Path

from targets.vulkan.api.language.checkpoint import Checkpoint
from targets.vulkan.api.language.gguf_file import is_gguf, read_gguf, shard_names
from targets.vulkan.api.language.reading import optional
from targets.vulkan.api.language.safetensors_folder import SINGLE_FILE, read_folder, weight_file_names
from targets.vulkan.errors import ModelError


def open_checkpoint(source: str | os.PathLike[str]) -> Checkpoint:
    """`source` is a folder, a GGUF file, or on the hub `owner/model` or `owner/model/file.gguf`."""
    path, name = Path(source), os.fspath(source)
    if path.is_dir():
        return read_folder(path)
    if path.exists():
        if not is_gguf(path):
            raise ModelError(f"{name} is no GGUF file or saved model. Give the folder of a checkpoint.")
        return read_gguf(path)
    if path.suffix == ".gguf":
        repository, file = "/".join(path.parts[:2]), "/".join(path.parts[2:])
        if path.is_absolute() or not file:
            raise ModelError(f"There is no file {name}. Check the path, or give owner/model/file.gguf.")
        return read_gguf(_fetch(repository, shard_names(file), []) / file)
    # The settings come first, and then only the weight files that they name.
    folder = _fetch(name, ["*.json", "chat_template.jinja", SINGLE_FILE], ["*/*"])
    return read_folder(_fetch(name, weight_file_names(folder), ["*/*"]))


def _fetch(name: str, patterns: list[str], ignored: list[str]) -> Path:
    hub = optional("huggingface_hub")
    try:
        return Path(hub.snapshot_download(name, allow_patterns=patterns, ignore_patterns=ignored))
    except Exception as error:  # its HTTP client has classes of its own
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"{name} is no folder, and could not be downloaded: {cause}. Check the name."
        ) from error

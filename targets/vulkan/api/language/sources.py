"""Finds a checkpoint: on disk, or else on the Hugging Face hub."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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
        return read_gguf(_download_gguf(repository, file))
    return read_folder(_download_folder(name))


def _download_folder(repository: str) -> Path:
    """The settings come first, and then only the weight files that they name."""
    folder = _download(repository, "config.json")
    _add_files(repository, folder, ["*.json", "chat_template.jinja", SINGLE_FILE], ["*/*"])
    _add_files(repository, folder, weight_file_names(folder), ["*/*"])
    return folder


def _download_gguf(repository: str, file: str) -> Path:
    folder = _download(repository, file)
    _add_files(repository, folder, shard_names(file), [])
    return folder / file


def _download(repository: str, file: str) -> Path:
    """Fetches one file, and gives the folder of its commit."""
    with _hub(repository) as hub:
        return Path(hub.hf_hub_download(repository, file)).parents[file.count("/")]


def _add_files(repository: str, folder: Path, patterns: list[str], ignored: list[str]) -> None:
    """The folder is named after its commit, so the files belong together even if the branch moves."""
    with _hub(repository) as hub:
        hub.snapshot_download(
            repository, revision=folder.name, allow_patterns=patterns, ignore_patterns=ignored
        )


@contextmanager
def _hub(repository: str) -> Iterator[Any]:
    hub = optional("huggingface_hub")
    try:
        yield hub
    except Exception as error:  # its HTTP client has classes of its own
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise ModelError(
            f"{repository} is no folder, and could not be downloaded: {cause}. Check the name."
        ) from error

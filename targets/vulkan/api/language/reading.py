"""Reading a checkpoint's files, with errors that name the file or the missing package."""

from __future__ import annotations

import json
from importlib import import_module
from pathlib import Path
from typing import Any

from targets.vulkan.errors import ModelError, UnsupportedError


def optional(package: str) -> Any:
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        raise UnsupportedError(f"Generating text needs {error.name}. Install the extra `llm`.") from error


def read_settings(path: Path) -> dict[str, Any]:
    """The object in a JSON file. A missing file has no settings."""
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise damaged(path, error) from error


def damaged(source: object, cause: Exception | str) -> ModelError:
    return ModelError(f"Cannot read {source}: {cause}. Download or save it again.")

"""Examines the drivers that the Vulkan loader knows of, to explain why one gives no device."""

from __future__ import annotations

import ctypes
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_DRIVER_LISTS = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")
_FILTERS = ("VK_LOADER_DRIVERS_SELECT", "VK_LOADER_DRIVERS_DISABLE")
# The variables with the folders that the loader searches, and their defaults.
_FOLDERS = {
    "XDG_CONFIG_HOME": "~/.config",
    "XDG_CONFIG_DIRS": "/etc/xdg",
    "XDG_DATA_HOME": "~/.local/share",
    "XDG_DATA_DIRS": "/usr/local/share:/usr/share",
}


def findings() -> Iterator[str]:
    """One sentence or two for each driver, and for each setting that hides devices."""
    variable = next((name for name in _DRIVER_LISTS if os.environ.get(name)), None)
    if variable:
        yield f"{variable} is set, so the loader uses only the drivers that it names."
        manifests = _manifests(os.environ[variable])
    elif sys.platform == "win32":
        yield "Windows lists its drivers in the registry. Install the driver from your GPU's maker."
        return
    else:
        roots = ":".join([*(os.environ.get(name) or usual for name, usual in _FOLDERS.items()), "/etc"])
        folders = [Path(root, "vulkan", "icd.d").expanduser() for root in roots.split(":")]
        manifests = [path for folder in folders for path in sorted(folder.glob("*.json"))]
        manifests += _manifests(os.environ.get("VK_ADD_DRIVER_FILES", ""))
        if not manifests:
            yield f"No driver is installed: there is no manifest in {', '.join(map(str, folders))}."
    for manifest in dict.fromkeys(manifests):
        yield f"{manifest}: {_examine(manifest)}"
    for name in _FILTERS:
        if os.environ.get(name):
            yield f"{name} is {os.environ[name]!r}, which may hide a driver. Unset it."
    for node in sorted(Path("/dev/dri").glob("renderD*")):
        if not os.access(node, os.R_OK | os.W_OK):
            yield f"You may not open the GPU at {node}. Join the group that owns it, usually `render`."


def _manifests(listed: str) -> list[Path]:
    paths = [Path(entry) for entry in listed.split(os.pathsep) if entry]
    return [found for path in paths for found in (sorted(path.glob("*.json")) if path.is_dir() else [path])]


def _examine(manifest: Path) -> str:
    try:
        driver = json.loads(manifest.read_bytes())["ICD"]
        library = os.fspath(driver["library_path"])
        version = driver["api_version"].split(".")
        is_too_old = (int(version[0]), int(version[1])) < (1, 1)
    except OSError as error:
        return f"it cannot be read ({error.strerror}). Correct the path."
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return "it is not a driver's manifest. Install the driver again."
    if is_too_old:
        return "the driver has only Vulkan 1.0. Update it."
    try:
        # A bare name is for the system to find; any other path starts at the manifest.
        ctypes.CDLL(library if Path(library).name == library else str(manifest.parent / library))
    except OSError as error:
        return f"its library cannot be loaded ({error}). Install the driver again."
    return "the driver loads. If none of its devices is listed, it found no hardware that it may use."

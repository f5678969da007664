"""The best config found for each kernel, in one file for each device and driver."""

from __future__ import annotations

import hashlib
import json
import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import platformdirs

from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.device.old_records import NEAREST, distance, migrated
from targets.vulkan.errors import InputError
from targets.vulkan.support.files import replacing
from targets.vulkan.support.json_data import frozen

_FORMAT_VERSION = 2
# The fields of a config or an algorithm, by the signature of the operator that it is for.
Records = dict[str, dict[str, Any]]


def path_for(device: DeviceInfo) -> Path:
    identity = f"{device.name}\n{device.driver}\n{device.device_class.value}"
    readable = re.sub(r"\W+", "-", device.name, flags=re.ASCII).strip("-")[:40]
    name = f"{readable}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}.json"
    if chosen := os.environ.get("RELAX_VULKAN_TUNING"):
        return Path(chosen, name)
    # The first releases used Linux's folder on every system, and a file there stays in use.
    data_home = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
    if os.path.exists(earlier := Path(data_home, "relax-vulkan", "tuning", name)):
        return earlier
    return platformdirs.user_data_path("relax-vulkan", appauthor=False) / "tuning" / name


def load(device: DeviceInfo) -> Records:
    path = path_for(device)
    try:
        return _read(path)
    except OSError as error:
        warnings.warn(f"Ignoring the tuning records in {path}: {error.strerror}.", stacklevel=2)
        return {}


def store(device: DeviceInfo, new: Records) -> None:
    """Add to the device's file. It is replaced whole, so an interruption never leaves half of one."""
    import filelock  # noqa: PLC0415

    path = path_for(device)
    header = {"version": _FORMAT_VERSION, "device": device.name, "driver": device.driver}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # The lock is a file of its own, since this one is replaced on each change.
        with filelock.FileLock(path.with_suffix(".lock")):
            text = json.dumps(header | {"configs": _read(path) | new}, indent=1, sort_keys=True)
            with replacing(path) as file:
                file.write(f"{text}\n".encode())
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Point RELAX_VULKAN_TUNING at a writable folder."
        ) from error


def _read(path: Path) -> Records:
    """The records in a file. A damaged file counts as empty, since tuning again rebuilds it."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] > _FORMAT_VERSION:
            raise InputError(
                f"The tuning records in {path} have format {stored['version']}, and this release reads up to "
                f"{_FORMAT_VERSION}. Upgrade relax-vulkan, or point RELAX_VULKAN_TUNING at another folder."
            )
        records = {signature: dict(config) for signature, config in stored["configs"].items()}
        return (
            {key: migrated(key, old) for key, old in records.items()} if stored["version"] == 1 else records
        )
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        warnings.warn(
            f"Ignoring the damaged tuning records in {path}. Tune again to rebuild them.", stacklevel=3
        )
        return {}


def recorded_config(records: Records, signature: str, old_signature: str, configs: Sequence[Any]) -> Any:
    """The recorded one of `configs`, and otherwise the first. In format 1, weight formats shared a signature.

    A record is never trusted further than that, so an edited one cannot give a wrong answer.
    """
    old = records.get(old_signature, {})
    if not (record := records.get(signature, old if NEAREST in old else None)):
        return configs[0]
    if NEAREST in record:
        return min(configs, key=lambda config: distance(record, asdict(config)))
    wanted = {name: frozen(value) for name, value in record.items()}.items()
    return next((config for config in configs if wanted <= asdict(config).items()), configs[0])

"""Fetches the packages that the kit carries."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from targets import vulkan


def install_wheels(folder: Path, packages: list[str], python_version: str) -> None:
    """Installs the releases that are installed here into `folder`, as built for that version of Python."""
    wheels = [f"{name}=={version(name)}" for name in packages]
    options = ["--quiet", "--disable-pip-version-check", "--no-deps", "--no-compile", "--only-binary=:all:"]
    where = ["--target", str(folder), "--python-version", python_version]
    if subprocess.run([sys.executable, "-m", "pip", "install", *options, *where, *wheels]).returncode:
        raise vulkan.Error(f"pip could not fetch {', '.join(wheels)} for Python {python_version}. See above.")

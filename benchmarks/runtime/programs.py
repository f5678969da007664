"""Builds and runs the small programs that the measures consist of."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from targets import vulkan
from targets.vulkan.runtime import native

PREFIX = native.library_path(native.CORE).parent.parent


def output_of(*command: object, folder: Path, environment: Mapping[str, str] | None = None) -> str:
    # An installed package has its bytecode, so a checkout may write its own.
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | dict(environment or {})
    result = subprocess.run(
        list(map(str, command)), cwd=folder, env=variables, capture_output=True, text=True
    )
    if result.returncode:
        raise vulkan.Error(f"{command[0]} failed.\n{result.stderr}")
    return result.stdout


def numbers_from(
    script: str,
    *arguments: object,
    folder: Path,
    environment: Mapping[str, str] | None = None,
    python: str = sys.executable,
) -> np.ndarray:
    """The table of numbers that a Python script prints."""
    text = output_of(python, "-c", script, *arguments, folder=folder, environment=environment)
    return np.loadtxt(text.splitlines(), ndmin=2)


def build(folder: Path) -> dict[str, str]:
    """Build the C programs into `folder`, and give the environment of a process whose loader watches."""
    sources, loader = Path(__file__).parent, folder / "watching_loader.so"
    output_of(
        "cc", "-O2", "-shared", "-fPIC", sources / "watching_loader.c", "-o", loader, "-ldl", folder=folder
    )
    linking = [
        f"-I{PREFIX / 'include'}",
        f"-L{PREFIX / 'lib'}",
        f"-Wl,-rpath,{PREFIX / 'lib'}",
        "-lrvk",
        loader,
    ]
    output_of("cc", "-O2", sources / "warm_call.c", "-o", "warm_call", *linking, folder=folder)
    return {"RELAX_VULKAN_LOADER": str(loader)}

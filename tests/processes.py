"""Runs Python in a process of its own, for what a process does only once."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent


def run_python(*arguments, folder, without=(), environment=None):
    """The packages named in `without` cannot be imported. Nor can torch, which tvm-ffi would load slowly."""
    hidden = folder / "hidden-packages" / "-".join(["torch", *without])
    hidden.mkdir(parents=True, exist_ok=True)
    for package in ("torch", *without):
        (hidden / f"{package}.py").write_text(f"raise ImportError('{package} is hidden')")
    environment = os.environ | {"PYTHONPATH": f"{hidden}{os.pathsep}{ROOT}"} | (environment or {})
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)


def run_script(text, *arguments, folder, **options):
    """The script's output. It must succeed without a word from the validation layer."""
    (folder / "script.py").write_text(textwrap.dedent(text))
    result = run_python("script.py", *arguments, folder=folder, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Vulkan validation" not in result.stderr, result.stderr
    return result.stdout

"""Builds C and C++ programs against the installed librvk, as an application would."""

import os
import shlex
import subprocess
from pathlib import Path

from targets.vulkan.runtime import native

SOURCES = Path(__file__).with_name("c")
PREFIX = native.library_path(native.CORE).parent.parent


def run(*command, **options):
    """The command's output. It must succeed without a word from the validation layer."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert result.returncode == 0 and "Vulkan validation" not in result.stderr, result.stdout + result.stderr
    return result.stdout


def build_program(source, folder):
    environment = os.environ | {"PKG_CONFIG_PATH": str(PREFIX / "lib" / "pkgconfig")}
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "rvk", env=environment))
    compiler = (
        ["cc", "-std=c99", "-pedantic", "-Wall", "-Werror"]
        if source.suffix == ".c"
        else ["c++", "-std=c++17"]
    )
    run(*compiler, source, "-o", folder / source.stem, *flags, f"-Wl,-rpath,{PREFIX / 'lib'}", "-ldl")
    return folder / source.stem


def build_loader(name, folder):
    """The environment of a process whose Vulkan loader is this stand-in."""
    run("cc", "-shared", "-fPIC", SOURCES / f"{name}.c", "-o", folder / "loader.so", "-ldl")
    return {"RELAX_VULKAN_LOADER": str(folder / "loader.so")}

"""What users may rely on. A line of public_names.txt stays for good, and may only gain optional arguments."""

import dataclasses
import importlib
import inspect
from pathlib import Path

import typer

from targets.vulkan.tools.cli import app

MODULES = [
    "relax_passes",
    "relax_passes.frontends",
    "relax_passes.frontends.onnx",
    "relax_passes.frontends.torch",
    "targets.cpu",
    "targets.vulkan",
    "targets.vulkan.onnx_backend",
    "targets.vulkan.onnxruntime_provider",
]


def call(name, function):
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def described(name, thing):
    if not inspect.isclass(thing):
        yield call(name, thing)
        return
    # Users get a Model from `compile` or `load`, and only catch errors.
    is_made_by_users = name.endswith((".LanguageModel", ".Tensor"))
    yield call(name, thing) if is_made_by_users else name
    fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
    for member, value in (dict.fromkeys(field.name for field in fields) | vars(thing)).items():
        if not member.startswith("_") or member == "__call__":
            yield call(f"{name}.{member}", value) if inspect.isfunction(value) else f"{name}.{member}"


def public_names():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield from described(f"{module.__name__}.{name}", getattr(module, name))
    for name, command in typer.main.get_command(app).commands.items():
        flags = [flag for p in command.params for flag in (*p.opts, *p.secondary_opts) if flag[0] == "-"]
        yield " ".join(["relax-vulkan", name, *flags])


def test_the_public_names_are_those_listed():
    assert list(public_names()) == Path(__file__).with_name("public_names.txt").read_text().splitlines()

"""Every private name of PyTorch that we use. If one is gone, importing this module fails and says so."""

import pkgutil
from typing import Any

import torch

from relax_passes.errors import Error

# The releases that have these names. pyproject.toml asks for the same.
SUPPORTED = "torch>=2.13,<2.14"


def _missing(name: str) -> Error:
    return Error(f"PyTorch {torch.__version__} lacks {name}, which we need. Run `pip install '{SUPPORTED}'`.")


def _find(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise _missing(name) from error


def _attribute(owner: Any, name: str) -> Any:
    if not hasattr(owner, name):
        raise _missing(f"{type(owner).__name__}.{name}")
    return getattr(owner, name)


pytree = _find("torch.utils._pytree:")
OpOverload = _find("torch._ops:OpOverload")
registered_decompositions = _find("torch._decomp:decomposition_table")

detect_fake_mode = _find("torch._guards:detect_fake_mode")
sympy_functions = _find("torch.utils._sympy.functions:")
int_oo = _find("torch.utils._sympy.numbers:int_oo")
ValueRanges = _find("torch.utils._sympy.value_ranges:ValueRanges")
bound_sympy = _find("torch.utils._sympy.value_ranges:bound_sympy")

aot_export_module = _find("torch._functorch.aot_autograd:aot_export_module")
ignore_backend_decomps = _find("torch.export._trace:_ignore_backend_decomps")
enable_python_dispatcher = _find("torch._dispatch.python:enable_python_dispatcher")
is_traceable_wrapper_subclass = _find("torch.utils._python_dispatch:is_traceable_wrapper_subclass")
FakeTensorMode = _find("torch._subclasses:FakeTensorMode")
LocalSource = _find("torch._dynamo.source:LocalSource")
DisableAutocast = _find("torch._C:_DisableAutocast")
set_grad_enabled = _find("torch._C:_set_grad_enabled")
check = _find("torch:_check")
assert_async = _find("torch:_assert_async")


def schema_of(operator: Any) -> Any:
    return _attribute(operator, "_schema")


def guard_texts(exported: torch.export.ExportedProgram) -> list[str]:
    """The program's guards on sizes, as Python text. A default here would silently drop them."""
    return list(_attribute(exported, "_guards_code"))


def is_marked_static(tensor: Any) -> bool:
    """Whether Dynamo takes the tensor for a module's own state. Most tensors lack the mark."""
    return hasattr(tensor, "_dynamo_static_input_type")

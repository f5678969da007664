"""The releases of TVM and tvm-ffi that the C++ libraries are built against. With others they may crash."""

from __future__ import annotations

from types import ModuleType

from targets.vulkan.errors import UnsupportedError

# By module: its distribution, and the version that pyproject.toml asks for.
REQUIRED = {"tvm": ("apache-tvm", "0.27.0.post1"), "tvm_ffi": ("apache-tvm-ffi", "0.1.16")}


def require(module: ModuleType) -> None:
    distribution, wanted = REQUIRED[module.__name__]
    found = str(getattr(module, "__version__", "of no known version"))
    # What follows the third number marks another packaging of the same release.
    if found.partition("+")[0].split(".")[:3] != wanted.split(".")[:3]:
        raise UnsupportedError(
            f"relax-vulkan needs {distribution} {wanted}, but {module.__file__} is {found}. "
            f"Run `pip install {distribution}=={wanted}`."
        )


def require_tvm() -> None:
    """Check TVM's version. Call it before importing the compiler, which fails obscurely with another TVM."""
    try:
        import tvm  # noqa: PLC0415
    except ImportError as error:
        raise UnsupportedError(
            f"Compiling needs TVM, which cannot be imported ({error}). "
            f"Run `pip install {'=='.join(REQUIRED['tvm'])}`."
        ) from error
    require(tvm)

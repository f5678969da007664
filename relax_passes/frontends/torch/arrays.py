"""Between PyTorch's tensors and NumPy's arrays, with the floats that NumPy lacks."""

import ml_dtypes
import numpy as np
import torch

# NumPy lacks these, so they cross as integers of the same size.
_NARROW_FLOATS = (
    "bfloat16",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
)


def dtype_name(torch_dtype: torch.dtype) -> str:
    """The type's name, or for a complex type that of its parts."""
    return str(torch_dtype.to_real()).removeprefix("torch.")


def to_array(tensor: torch.Tensor) -> np.ndarray:
    """A copy, so that the model's later training does not reach it. Complex numbers become pairs."""
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    copy = tensor.detach().resolve_neg().to("cpu", memory_format=torch.contiguous_format, copy=True)
    if (name := dtype_name(copy.dtype)) in _NARROW_FLOATS:
        bits = copy.view(getattr(torch, f"int{8 * copy.itemsize}"))
        return bits.numpy().view(getattr(ml_dtypes, name))
    return copy.numpy()


def from_array(array: np.ndarray, is_complex: bool = False) -> torch.Tensor:
    """A tensor that shares the array's memory. The last axis of a complex one holds its two parts."""
    if is_complex:
        return torch.view_as_complex(torch.from_numpy(array))
    if (name := array.dtype.name) in _NARROW_FLOATS:
        return torch.from_numpy(array.view(f"int{8 * array.itemsize}")).view(getattr(torch, name))
    return torch.from_numpy(array)

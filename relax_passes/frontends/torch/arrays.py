"""Between PyTorch's tensors and NumPy's arrays, bfloat16 included."""

import ml_dtypes
import numpy as np
import torch


def dtype_name(torch_dtype: torch.dtype) -> str:
    """The type's name, or for a complex type that of its parts."""
    return str(torch_dtype.to_real()).removeprefix("torch.")


def to_array(tensor: torch.Tensor) -> np.ndarray:
    """A copy, so that the model's later training does not reach it. Complex numbers become pairs."""
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    copy = tensor.detach().resolve_neg().to("cpu", memory_format=torch.contiguous_format, copy=True)
    if copy.dtype == torch.bfloat16:
        return copy.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return copy.numpy()


def from_array(array: np.ndarray, is_complex: bool = False) -> torch.Tensor:
    """A tensor that shares the array's memory. The last axis of a complex one holds its two parts."""
    if is_complex:
        return torch.view_as_complex(torch.from_numpy(array))
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)

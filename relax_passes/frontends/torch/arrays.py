"""Between PyTorch's tensors and NumPy's arrays, bfloat16 included."""

import ml_dtypes
import numpy as np
import torch


def dtype_name(torch_dtype: torch.dtype) -> str:
    return str(torch_dtype).removeprefix("torch.")


def to_array(tensor: torch.Tensor) -> np.ndarray:
    """A copy, so that the model's later training does not reach it."""
    copy = tensor.detach().resolve_neg().to("cpu", memory_format=torch.contiguous_format, copy=True)
    if copy.dtype == torch.bfloat16:
        return copy.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return copy.numpy()


def from_array(array: np.ndarray) -> torch.Tensor:
    """It shares the array's memory."""
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)

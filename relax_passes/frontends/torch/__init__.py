"""The PyTorch importer. PyTorch's own decompositions reduce a program to the operators in `converters`."""

from relax_passes.frontends.torch.importer import import_torch

__all__ = ["import_torch"]

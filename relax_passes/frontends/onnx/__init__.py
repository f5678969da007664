"""The ONNX importer. It folds shape arithmetic itself, and uses TVM's converters where we have none."""

from relax_passes.frontends.onnx.importer import import_onnx

__all__ = ["import_onnx"]

"""The ONNX importer. docs/onnx.md says what it takes."""

from relax_passes.frontends.onnx.importer import import_onnx

__all__ = ["import_onnx"]

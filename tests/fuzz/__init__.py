"""A differential fuzzer: seeded ONNX and PyTorch programs, against ONNX Runtime and eager PyTorch."""

"""The node tests of the `onnx` package, run on Vulkan, and the operator table that is made from them."""

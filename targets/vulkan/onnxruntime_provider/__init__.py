"""The Vulkan execution provider for ONNX Runtime. See docs/onnxruntime.md."""

from targets.vulkan.onnxruntime_provider.library import get_ep_name, get_library_path
from targets.vulkan.onnxruntime_provider.session import InferenceSession

__all__ = ["InferenceSession", "get_ep_name", "get_library_path"]

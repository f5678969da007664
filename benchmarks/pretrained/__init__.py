"""Pretrained models on Vulkan, from ONNX and from `torch.export`, against eager PyTorch."""

"""The same models and kernels on one Vulkan device, through us and through the other Vulkan engines."""

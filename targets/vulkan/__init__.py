"""Compile and run neural networks on Vulkan devices."""

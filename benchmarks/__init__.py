"""Benchmarks of kernels, passes and models. Run each as `python -m benchmarks.NAME`."""

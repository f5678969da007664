"""A compiled model as data: its steps, its kernels' interfaces, and its file."""

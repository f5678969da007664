"""The GPU kit: a folder that checks and times our kernels on a machine with only Python and NumPy."""

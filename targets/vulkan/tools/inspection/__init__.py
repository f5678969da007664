"""Tools that look at a compiled model: its kernels, its speed, and where it leaves the reference."""

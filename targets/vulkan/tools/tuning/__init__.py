"""Timing kernel configs on a device. The winners go into `kernels.records`, for later compiles."""

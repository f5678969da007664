"""Timing kernel configs on a device. The winners go into `device.records`, for later compiles."""

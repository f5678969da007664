"""Timing kernel configs on a device, and the records that later compiles use."""

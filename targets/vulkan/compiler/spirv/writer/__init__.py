"""Writes SPIR-V modules. It needs no TVM."""

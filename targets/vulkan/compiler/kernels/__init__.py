"""Kernel families: each turns an operator and a small config into TIR."""

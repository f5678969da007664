"""Cuts, quantizes and packs weights for the kernels."""

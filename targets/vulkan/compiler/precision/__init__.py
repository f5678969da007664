"""Narrow types in the graph: float16 products, and products of quantized tensors."""

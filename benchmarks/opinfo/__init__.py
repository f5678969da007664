"""PyTorch's own operator database, OpInfo, through the PyTorch frontend."""

"""How tensors and weights are laid out in device memory."""

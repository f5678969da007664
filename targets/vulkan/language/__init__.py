"""Text generation from Llama-family and GPT-2 checkpoints."""

"""Attention in one kernel: scores are made a block of keys at a time, and never reach device memory."""

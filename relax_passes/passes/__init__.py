"""The graph passes. Each works alone, on any Relax module."""

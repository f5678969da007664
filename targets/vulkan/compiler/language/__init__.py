"""Builds a Relax module from a language checkpoint."""

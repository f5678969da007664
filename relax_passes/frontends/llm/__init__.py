"""Builds a Relax module from the config and the weights of a language checkpoint."""

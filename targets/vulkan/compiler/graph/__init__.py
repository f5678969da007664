"""Rewrites of the graph that prepare it for this back end."""

"""The error that users see. Each message names the cause and the remedy."""


class Error(Exception):
    """A model that cannot be imported, or a module that a pass cannot transform."""

"""The errors that users see. Each message names the cause and the remedy."""


class Error(Exception):
    """Base of every error that the Vulkan back end raises."""


class UnsupportedError(Error):
    """The model needs something that the compiler or the device does not have."""

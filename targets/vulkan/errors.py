"""The errors that users see. Each message names the cause and the remedy."""


class Error(Exception):
    """Base of every error that the Vulkan back end raises."""


class UnsupportedError(Error):
    """The model needs something that the compiler or the device does not have."""


class InternalError(UnsupportedError):
    """A fault in the compiler, and not a limit that we know of. Tests fail on it."""


class DeviceError(Error):
    """There is no Vulkan device, or its driver failed."""


class InputError(Error):
    """An argument, or an input of a model, is not what was expected."""


class ModelError(Error):
    """A model or its file cannot be read or written."""

"""The error that users see. Each message names the cause and the remedy."""

import tvm_ffi


class Error(RuntimeError):
    """A model that cannot be imported, or a module that a pass cannot transform.

    It is a RuntimeError because that is what callers of TVM's own passes catch.
    """


class InternalError(Error):
    """A fault of ours, and not a limit that we know of. Tests fail on it."""


# A pass runs under TVM's C++, which turns every class that it does not know into RuntimeError.
tvm_ffi.register_error("relax_passes.Error", Error)

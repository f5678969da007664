"""The error that users see. Each message names the cause and the remedy."""

import tvm_ffi


class Error(Exception):
    """A model that cannot be imported, or a module that a pass cannot transform."""


# A pass runs under TVM's C++, which turns every class that it does not know into RuntimeError.
tvm_ffi.register_error("relax_passes.Error", Error)

"""Programs that end the process. Run as a module, it tries each in a fork and prints the exit codes as JSON.

A case is a function with two arguments for it: a harmless one, which shows that the case itself is sound,
and a fatal one.
"""

import json
import os
import resource
import signal
import traceback

import numpy as np
import tvm
from tvm import relax, tirx
from tvm.relax import op, transform

from tests.tvm_faults.support import match_cast, module_of, run_relax, run_scalars, size, tensor

# No process has memory this far from a tensor.
FAR_INDEX = 1 << 45
DATA, UPDATES = np.float32([1, 2]), np.float32([3])

INDEXING = {
    "take": lambda data, indices, _: op.take(data, indices, 0),
    "gather_elements": lambda data, indices, _: op.gather_elements(data, indices),
    "gather_nd": lambda data, indices, _: op.gather_nd(data, op.expand_dims(indices, 0)),
    "index_tensor": lambda data, indices, _: op.index_tensor(data, [indices]),
    "scatter_elements": op.scatter_elements,
    "scatter_nd": lambda data, indices, updates: op.scatter_nd(data, op.expand_dims(indices, 0), updates),
    "index_put": lambda data, indices, updates: op.index_put(data, (indices,), updates),
    "nll_loss": lambda data, indices, _: op.nn.nll_loss(op.expand_dims(data, 0), indices),
}


def indexing_by(operator):
    return lambda index: run_relax(operator, DATA, np.int64([index]), UPDATES)


def fold_take(index):
    transform.FoldConstant()(module_of(lambda: op.take(relax.const(DATA), relax.const([index], "int64"), 0)))


def divide_lowest_by(divisor):
    run_scalars(tirx.truncdiv, np.int32([-(2**31)]), np.int32([divisor]))


def cast_to_n(length_of):
    n = size("n")
    mod = module_of(lambda _, x: op.exp(match_cast(x, tensor(n))), tensor(n), tensor(length_of(n)))
    transform.CanonicalizeBindings()(mod)


CASES = {
    **{name: (indexing_by(operator), 1, FAR_INDEX) for name, operator in INDEXING.items()},
    "folded take": (fold_take, 1, FAR_INDEX),
    "division by 0": (divide_lowest_by, 2, 0),
    "division by -1": (divide_lowest_by, 2, -1),
    "recursive cast": (cast_to_n, lambda n: n, lambda n: tirx.min(n, 512)),
    "serialization": (tvm.ir.save_json, 1, tirx.const(1, "int32")),
}


def exit_code(function, argument):
    """A case's exit code: 0 after a return, 1 after an exception, or minus the number of a fatal signal."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    signal.alarm(60)
    # TVM's own handler would spend time on a backtrace.
    signal.signal(signal.SIGSEGV, signal.SIG_DFL)
    try:
        function(argument)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # An endless recursion should end soon, even where stacks have no limit.
    resource.setrlimit(resource.RLIMIT_STACK, (4 << 20, 4 << 20))
    codes = {name: [exit_code(case, value) for value in values] for name, (case, *values) in CASES.items()}
    print(json.dumps(codes))

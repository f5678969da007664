"""The steps of building `main` that are the same for every importer."""

from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager

import tvm
from tvm import relax
from tvm.ir import Expr, Var

from relax_passes.passes.dead_code import RemoveDeadCode

# A larger tensor becomes a parameter. A smaller one stays a constant, so that patterns see it.
MAX_CONSTANT_SIZE = 16
# The types that a tensor may have at run time.
DTYPES = (
    *("bool", "float16", "bfloat16", "float32", "float64"),
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
)


def build_body(builder: relax.BlockBuilder, emit: Callable[[], Expr], is_dataflow: bool) -> Expr:
    """The body of a function or a branch: one block of what `emit` emits, and the result that it gives."""
    # The public `builder.function` wants its parameters first, and the weights are known only afterwards.
    if is_dataflow:
        builder._begin_dataflow_block()
    else:
        builder._begin_binding_block()
    try:
        result = builder.emit_output(emit()) if is_dataflow else builder.emit(emit())
    finally:
        block = builder._end_block()
    return builder.normalize(relax.SeqExpr([block], result))


def name_bindings(
    builder: relax.BlockBuilder, names: MutableMapping[str, str], result: Var, node: str
) -> None:
    """Note in `names` that `node` made `result`, and the unnamed values that it is computed from."""
    pending = [result]
    while pending:
        if (var := pending.pop()).name not in names and (value := builder.lookup_binding(var)) is not None:
            names[var.name] = node
            pending += [argument for argument in getattr(value, "args", ()) if isinstance(argument, Var)]


@contextmanager
def discarding(builder: relax.BlockBuilder) -> Iterator[None]:
    """For a trial, whose bindings are dropped."""
    builder._begin_binding_block()
    try:
        yield
    finally:
        builder._end_block()


@contextmanager
def dropping_on_failure(builder: relax.BlockBuilder) -> Iterator[None]:
    """For a trial in a plain block, whose bindings are kept only if it raises nothing."""
    builder._begin_binding_block()
    try:
        yield
    finally:
        block = builder._end_block()
    for binding in block.bindings:
        builder.emit_normalized(binding)


def one_or_tuple(results: Sequence[Expr]) -> Expr:
    return results[0] if len(results) == 1 else relax.Tuple(results)


def build_module(
    builder: relax.BlockBuilder, inputs: Sequence[Var], weights: Sequence[Var], body: Expr, is_dataflow: bool
) -> tvm.IRModule:
    """Wrap a body as the module's `main`.

    A body that had to be a plain block, for its branches, gets dataflow blocks between them.
    """
    main = relax.Function([*inputs, *weights], body)
    builder.add_func(main.with_attrs({"num_input": len(inputs), "global_symbol": "main"}), "main")
    module = RemoveDeadCode()(builder.get())
    return module if is_dataflow else relax.transform.ConvertToDataflow(min_size=1)(module)

"""Traces a function with AOTAutograd, to a graph of the operators that the importer converts."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export.exported_program import (
    _override_composite_implicit_decomp,
    _split_decomp_table_to_cia_and_python_decomp,
)

from relax_passes.frontends.torch.decompositions import decomposition_table
from relax_passes.frontends.torch.private import aot_export_module, ignore_backend_decomps

# One that was made during a trace would be fake, and its operator would then do nothing.
_TOKEN = torch.empty(0)


def functionalize(
    function: Callable[..., Sequence[Any]], fakes: Sequence[Any]
) -> tuple[torch.fx.GraphModule, list[int]]:
    """Also gives the positions of the arguments that it writes. The graph returns their new values first."""

    class Call(torch.nn.Module):
        def forward(self, *arguments: Any) -> Sequence[Any]:
            return function(*arguments)

    # Left to itself, AOTAutograd would take apart composite operators such as attention and the norms.
    composites, others = _split_decomp_table_to_cia_and_python_decomp(decomposition_table())
    with ignore_backend_decomps(), _override_composite_implicit_decomp(composites):
        module, signature = aot_export_module(Call(), fakes, decompositions=others, trace_joint=False)
    if signature.input_tokens:
        _drop_tokens(module, len(signature.input_tokens))
    return module, [signature.user_inputs.index(name) for name in signature.user_inputs_to_mutate.values()]


def _drop_tokens(module: torch.fx.GraphModule, count: int) -> None:
    """Take the tokens out of the signature. They order side effects, such as the check in `linalg.inv`."""
    graph = module.graph
    module.register_buffer("_token", _TOKEN)
    placeholders = graph.find_nodes(op="placeholder")
    with graph.inserting_after(placeholders[-1]):
        constant = graph.get_attr("_token")
    for token in placeholders[:count]:
        token.replace_all_uses_with(constant)
        graph.erase_node(token)
    graph.output_node().args = (graph.output_node().args[0][count:],)
    module.recompile()

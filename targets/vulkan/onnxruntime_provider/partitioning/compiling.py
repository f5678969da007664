"""Imports and compiles pieces of a graph, and finds the node at fault where that fails."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import onnx

from relax_passes.errors import Error as ImporterError
from relax_passes.frontends import Imported, NeedsShapes, NeedsValues
from relax_passes.frontends.onnx.model import node_name
from relax_passes.ir.exprs import shape_of
from relax_passes.ir.sizes import is_fixed
from targets.vulkan.api.compile_cache import compile_cached
from targets.vulkan.api.loose_plan import LoosePlan
from targets.vulkan.compiler.importing import import_loose_request, import_request
from targets.vulkan.errors import UnsupportedError
from targets.vulkan.onnxruntime_provider.job import Job
from targets.vulkan.onnxruntime_provider.partitioning.graph import Graph, Piece
from targets.vulkan.onnxruntime_provider.partitioning.value_types import ValueTypes, output_types
from targets.vulkan.plan.file import write_model
from targets.vulkan.plan.request import Request

# The errors that say something of the piece. Any other is the user's to see.
REFUSALS = (ImporterError, UnsupportedError)


class PieceCompiler:
    def __init__(
        self, graph: Graph, types: ValueTypes, job: Job, scratch: Path, progress: Callable[[str], None]
    ) -> None:
        self._graph, self._types, self._job = graph, types, job
        self._scratch, self._progress = scratch, progress

    def imported(self, piece: Piece) -> Imported:
        return import_request(self._request(piece))

    def imported_loosely(self, piece: Piece) -> Imported:
        return import_loose_request(self._request(piece), inputs=())[0]

    def nodes_of_varying_rank(self, piece: Piece) -> list[int]:
        """The `Squeeze` nodes without axes that meet a symbolic size. We would refuse a run where it is 1."""
        nodes = {index: self._graph.nodes[index] for index in piece.nodes}
        operands = {index: node.input[0] for index, node in nodes.items() if _squeezes_all_axes(node)}
        if not operands:
            return []
        types = output_types(self.imported(replace(piece, outputs=list(operands.values()))))
        return [index for index, ty in zip(operands, types, strict=True) if not is_fixed(*shape_of(ty) or ())]

    def compile(self, piece: Piece) -> None:
        """Compile a piece only to see whether that fails."""
        compile_cached(self._request(piece), self._job.device, self._progress)

    def write(self, piece: Piece, number: int) -> Path:
        """The model file of the partition with this number."""
        # Two partitions with one seed would draw the same numbers.
        request = replace(self._request(piece), seed=(self._job.request.seed + number) % 2**64)
        file = compile_cached(request, self._job.device, self._progress)
        # The provider cannot compile the loose plan when a call needs it.
        file = LoosePlan(file, request, self._job.device, self._progress).file_to_save()
        write_model(path := self._scratch / f"{number}.rvk", file.entries())
        return path

    def culprit(self, piece: Piece, error: Exception, attempt: Callable[[Piece], object]) -> tuple[int, str]:
        """The first node with which `attempt` fails, and why. It raised `error` for the whole piece."""
        for index in piece.nodes:
            node = self._graph.nodes[index]
            _, subject, cause = str(error).partition(f"import node '{node_name(node)}' ({node.op_type}): ")
            if subject:
                return index, cause
        self._progress("Looking for the node that fails")
        reasons = {len(piece.nodes): reason_of(error)}

        def fails(count: int) -> bool:
            try:
                if count not in reasons and (prefix := self._prefix(piece, count)).outputs:
                    attempt(prefix)
            except REFUSALS as refusal:
                reasons[count] = reason_of(refusal)
            return count in reasons

        # Short prefixes are quick, and the rest of the graph may hold many more such nodes.
        low, high = 0, 1
        while not fails(high):
            low, high = high, min(4 * high, len(piece.nodes))
        count = bisect_left(range(high + 1), True, low + 1, key=fails)
        return piece.nodes[count - 1], reasons[count]

    def _prefix(self, piece: Piece, count: int) -> Piece:
        nodes = piece.nodes[:count]
        wanted = {*self._graph.read_by(piece.nodes[count:]), *piece.outputs}
        outputs = [name for name in self._graph.written_by(nodes) if name in wanted]
        return self._graph.piece(nodes, filter(self._types.may_pass, outputs))

    def _request(self, piece: Piece) -> Request:
        model = self._graph.submodel(piece, {name: self._types[name] for name in piece.inputs})
        (path := self._scratch / "piece.onnx").write_bytes(model.SerializeToString())
        asked, symbols = self._job.request, self._types.symbols(piece.inputs)
        return replace(
            asked,
            model=path,
            shapes={name: shape for name, shape in (asked.shapes or {}).items() if name in piece.inputs},
            values={},
            typical={name: size for name, size in self._types.typical.items() if name in symbols},
        )


def _squeezes_all_axes(node: onnx.NodeProto) -> bool:
    return node.op_type == "Squeeze" and len(list(filter(None, node.input))) == 1 and not node.attribute


def reason_of(error: Exception) -> str:
    if isinstance(error, NeedsValues):
        return f"it needs the values of {', '.join(map(repr, error.names))} when it is compiled."
    if isinstance(error, NeedsShapes):
        return f"the rank of its result depends on the sizes of {', '.join(map(repr, error.names))}."
    return str(error)

"""Decides where each node runs.

It alternates between two steps. The CPU takes each refused node that is ready. Then all the other nodes that
can follow become one partition. No partition waits for a later one, so there is no cycle, and there are as
few as the refused nodes allow.

A *derived* node depends only on constants and on shapes. It belongs to no side: each partition that needs it
has a copy, since the importer must see weights and the arithmetic on sizes for what they are.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import onnx

from relax_passes.errors import Error as ImporterError
from relax_passes.frontends.onnx.converters import CONVERTERS
from relax_passes.frontends.onnx.survey import unsupported_in
from targets.vulkan.compiler.kernels.scenario import SizeHints
from targets.vulkan.onnxruntime_provider.job import Job
from targets.vulkan.onnxruntime_provider.partitioning.compiling import REFUSALS, PieceCompiler, reason_of
from targets.vulkan.onnxruntime_provider.partitioning.graph import Graph, Piece
from targets.vulkan.onnxruntime_provider.partitioning.value_types import (
    ValueTypes,
    input_parameters,
    output_types,
)
from targets.vulkan.onnxruntime_provider.partitioning.work import net_work

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
# Each search compiles many prefixes. After this many, a piece that fails stays on the CPU as a whole.
_MAX_SEARCHES = 16


@dataclass(frozen=True)
class Partition:
    name: str
    piece: Piece
    file: Path
    work: int


@dataclass(frozen=True)
class OnCpu:
    index: int
    reason: str


class Placement:
    def __init__(self, graph: Graph, job: Job, scratch: Path, progress: Callable[[str], None]) -> None:
        self.graph = graph
        self.types = ValueTypes(graph, job.request)
        # In an order in which they can run.
        self.steps: list[Partition | OnCpu] = []
        self._compiler = PieceCompiler(graph, self.types, job, scratch, progress)
        self._min_work = job.min_partition_work
        self._searches = 0
        # The values that ONNX Runtime has after those steps.
        self._available = {*graph.inputs, *graph.constants}
        self._derived: set[int] = set()
        self._refused = {
            index: reason for index in range(len(graph.nodes)) if (reason := self._screen(index))
        }

    def place_all(self) -> None:
        while self._open_outputs():
            self._find_derived()
            self._place_on_cpu()
            self._find_derived()
            if piece := self._next_piece():
                self._try(piece)

    def _screen(self, index: int) -> str | None:
        """Why the node cannot run on Vulkan, as far as that shows without importing it."""
        try:
            if lacking := unsupported_in(self.graph.model, [self.graph.nodes[index]], CONVERTERS):
                return f"there is no Vulkan kernel for {', '.join(lacking)}."
        except ImporterError as error:
            return str(error)
        names = (*self.graph.reads[index], *self.graph.writes[index])
        if any(self.types[name].tensor_type.elem_type == onnx.TensorProto.STRING for name in names):
            return "there are no strings on Vulkan."
        return None

    def _find_derived(self) -> None:
        graph, functions = self.graph, {function.name for function in self.graph.model.functions}
        self._derived = set()
        for index, node in enumerate(graph.nodes):
            # Copies of a node that may draw random numbers would disagree.
            has_body = node.op_type in functions or any(each.HasField("g") for each in node.attribute)
            if index in self._refused or has_body or node.op_type.startswith(_RANDOM):
                continue
            reads = graph.reads[index]
            reads_shape = node.op_type in ("Shape", "Size") and all(map(self.types.may_pass, reads))
            if reads_shape or all(name in graph.constants or self._is_derived(name) for name in reads):
                self._derived.add(index)

    def _is_derived(self, name: str) -> bool:
        return self.graph.producers.get(name) in self._derived

    def _open_outputs(self) -> list[str]:
        return [name for name in self.graph.outputs if name not in self._available]

    def _needed_for(self, names: Iterable[str], made: Container[str] = ()) -> list[int]:
        """The nodes that have still to run for these values, if those that are `made` need no more."""

        def is_given(name: str) -> bool:
            return (name in self._available or name in made) and not self._is_derived(name)

        return self.graph.ancestors(names, is_given)

    def _obstacle(self, index: int) -> str | None:
        """Why the node cannot read one of its inputs that are on the CPU, if it cannot."""
        for name in self.graph.reads[index]:
            is_passed = name in self._available and name not in self.graph.constants
            if is_passed and not self._is_derived(name) and (reason := self.types.obstacle(name)):
                return reason
        return None

    def _place_on_cpu(self) -> None:
        graph = self.graph
        derivable: set[str] = set()
        for index in self._needed_for(self._open_outputs()):
            if index not in self._refused and (reason := self._obstacle(index)):
                self._refused[index] = reason
                self._derived.discard(index)
            if not all(name in self._available or name in derivable for name in graph.reads[index]):
                continue
            if index in self._derived:
                derivable.update(graph.writes[index])
            elif index in self._refused and not self._available.issuperset(graph.writes[index]):
                for helper in graph.ancestors(graph.reads[index], self._available.__contains__):
                    self._add_to_cpu(helper, "a node on the CPU needs its result.")
                self._add_to_cpu(index, self._refused[index])

    def _add_to_cpu(self, index: int, reason: str) -> None:
        self.steps.append(OnCpu(index, reason))
        self._available.update(self.graph.writes[index])
        self.types.complete(index)

    def _next_piece(self) -> Piece | None:
        graph = self.graph
        made: dict[str, None] = {}
        for index in self._needed_for(self._open_outputs()):
            is_ready = all(name in made or name in self._available for name in graph.reads[index])
            if is_ready and index not in self._refused:
                made |= dict.fromkeys(graph.writes[index])
        results = {name for name in self._open_outputs() if name in made}
        rest = self._needed_for(set(self._open_outputs()) - results, made)
        results.update(name for name in graph.read_by(rest) if not self._is_derived(name))
        outputs = [name for name in made if name in results and name not in self._available]
        if stuck := [name for name in outputs if not self.types.may_pass(name)]:
            self._refused |= {graph.producers[name]: str(self.types.obstacle(name)) for name in stuck}
            return None
        return (
            graph.piece(graph.ancestors(outputs, lambda name: name not in made), outputs) if outputs else None
        )

    def _try(self, piece: Piece) -> None:
        """Make the piece a partition, or else refuse at least one of its nodes."""
        try:
            if varying := self._compiler.nodes_of_varying_rank(piece):
                reason = "the rank of its result depends on a symbolic size. Give it axes, or fix `shapes`."
                self._refused |= dict.fromkeys(varying, reason)
                return
            estimate = self._estimate(piece)
        except REFUSALS as error:
            self._refused.update([self._compiler.culprit(piece, error, self._compiler.imported)])
            return
        if estimate < self._min_work:
            self._refuse_small(piece, estimate)
            return
        number = sum(isinstance(step, Partition) for step in self.steps)
        try:
            file = self._compiler.write(piece, number)
        except REFUSALS as error:
            self._searches += 1
            if self._searches > _MAX_SEARCHES:
                self._refused |= dict.fromkeys(self._own_nodes(piece), reason_of(error))
            else:
                self._refused.update([self._compiler.culprit(piece, error, self._compiler.compile)])
            return
        self.steps.append(Partition(f"vulkan_partition_{number}", piece, file, estimate))
        self._available.update(piece.outputs)

    def _estimate(self, piece: Piece) -> int:
        """The piece's work. Importing it also shows the types of its outputs."""
        imported = self._compiler.imported(piece)
        hints = SizeHints.for_inputs(input_parameters(imported), self.types.typical)
        usual = loose = output_types(imported)
        if self.types.symbols(piece.inputs) and any(map(self.types.has_new_fixed_size, piece.outputs, usual)):
            # A piece without a loose plan refuses the calls that break the usual one's assumptions.
            with suppress(*REFUSALS):
                loose = output_types(self._compiler.imported_loosely(piece))
        for name, usual_type, loose_type in zip(piece.outputs, usual, loose, strict=True):
            self.types.learn(name, usual_type, loose_type, hints)
        return net_work(imported, hints)

    def _refuse_small(self, piece: Piece, estimate: int) -> None:
        """Refuse the nodes for which the CPU waits, if it does. The others may yet join a later piece."""
        waiting = [index for index in self._needed_for(self._open_outputs()) if index in self._refused]
        awaited = set(self._needed_for(self.graph.read_by(waiting)))
        own = self._own_nodes(piece)
        reason = (
            f"its piece saves about {estimate:,} operations, too few to pay for the copies. "
            f"min_partition_work is {self._min_work:,.0f}, and 0 takes every piece."
        )
        self._refused |= dict.fromkeys([index for index in own if index in awaited] or own, reason)

    def _own_nodes(self, piece: Piece) -> list[int]:
        """The nodes of which no other piece has a copy."""
        last = {self.graph.producers[name] for name in piece.outputs}
        return [index for index in piece.nodes if index not in self._derived or index in last]

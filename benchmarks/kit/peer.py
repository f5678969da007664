"""What the kit needs from a peer on the machine that runs it."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from benchmarks.peers.workload import Run

# A model as JSON, with recipes in the place of its weights. Each peer has its own form.
Graph = dict[str, Any]


@dataclass(frozen=True)
class Installation:
    version: str
    # The position of a name is the number by which the peer knows that device.
    devices: list[str]


class Peer(Protocol):
    """The methods run in child processes, so a peer must be picklable."""

    @property
    def on_cpu(self) -> bool:
        """Whether it was asked to run on the CPU, where it is timed and never compared."""

    @property
    def settings(self) -> dict[str, str]:
        """The words that describe its settings in each precision."""

    def probe(self) -> Installation:
        """Raises an error that gives the reason if the peer cannot run here."""

    def load(self, graph: Graph, feeds: dict[str, np.ndarray], device: int, precision: str) -> Run: ...

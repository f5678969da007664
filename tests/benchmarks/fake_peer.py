"""A peer for the kit's tests. It has a module of its own, so that its processes start quickly."""

import os
from dataclasses import dataclass

from benchmarks.kit.peer import Installation


@dataclass(frozen=True)
class FakePeer:
    devices: tuple[str, ...] = ("another card", "our card")
    on_cpu: bool = False

    settings = {"fp32": "plain"}

    def probe(self):
        if not self.devices:
            raise RuntimeError("no driver")
        return Installation("1.0", list(self.devices))

    def load(self, graph, feeds, device, precision):
        """A graph that multiplies its input by each of the factors in order, and crashes at a zero."""
        assert self.on_cpu or self.devices[device] == "our card"
        factors = iter(graph["factors"])
        return lambda: [(next(factors, -1) or os._exit(3)) * feeds["x"]]

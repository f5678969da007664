"""What became of a model's nodes. A partitioned model keeps this in its metadata."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

METADATA_KEY = "relax_vulkan.partitions"
_VERSION = 1
_NAMED_NODES = 3


@dataclass(frozen=True)
class PartitionSummary:
    name: str
    nodes: int
    work: int


@dataclass(frozen=True)
class CpuNode:
    name: str
    operator: str
    reason: str


@dataclass(frozen=True)
class Report:
    partitions: list[PartitionSummary]
    cpu_nodes: list[CpuNode]

    def to_json(self) -> str:
        return json.dumps({"version": _VERSION, **asdict(self)})

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> Report | None:
        """The report, or None if the model has none that this release reads."""
        try:
            record = json.loads(metadata[METADATA_KEY])
            if record["version"] != _VERSION:
                return None
            partitions = [PartitionSummary(**fields) for fields in record["partitions"]]
            return cls(partitions, [CpuNode(**fields) for fields in record["cpu_nodes"]])
        except (KeyError, TypeError, ValueError):
            return None

    def reasons(self) -> list[str]:
        """A line for each reason why nodes stay on the CPU, with the first few of those nodes."""
        by_reason: dict[str, list[str]] = {}
        for node in self.cpu_nodes:
            by_reason.setdefault(node.reason, []).append(f"'{node.name}' ({node.operator})")
        lines = []
        for reason, nodes in by_reason.items():
            rest = f" and {len(nodes) - _NAMED_NODES} more" if nodes[_NAMED_NODES:] else ""
            lines.append(_printable(f"{', '.join(nodes[:_NAMED_NODES])}{rest}: {reason}"))
        return lines


def _printable(text: str) -> str:
    """A model's names may hold characters that a terminal obeys."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)

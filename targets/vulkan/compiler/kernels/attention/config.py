"""How attention is divided among workgroups and their workers."""

from __future__ import annotations

from dataclasses import dataclass

from targets.vulkan.device.info import MmaShape


@dataclass(frozen=True)
class AttentionConfig:
    # A workgroup's rows, each a query of one head, and the keys of one iteration.
    block_q: int
    block_k: int
    # A worker is a thread, or on tensor cores a subgroup. Those along N share the keys, and then the values.
    workers_m: int
    workers_n: int = 1
    # Keys and values go through shared memory. Otherwise each thread takes one row, and reads them itself.
    staged: bool = True
    # Workgroups that share out the keys. A second dispatch combines their results.
    split_kv: int = 1
    # The instruction of the tensor cores, if it uses them.
    mma: MmaShape | None = None
    # Set if it counts on subgroups of this size, for tensor cores or for shuffles.
    subgroup_size: int | None = None

    @property
    def threads(self) -> int:
        return (
            self.workers_m * self.workers_n * (self.subgroup_size if self.mma and self.subgroup_size else 1)
        )

    @property
    def threads_per_row(self) -> int:
        """In the softmax."""
        return self.threads // self.block_q

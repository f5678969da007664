"""How attention is divided among workgroups and their workers."""

from __future__ import annotations

from dataclasses import dataclass

from targets.vulkan.device.info import MmaShape


@dataclass(frozen=True)
class AttentionConfig:
    # The query rows of a workgroup (each is one query of one head), and the keys of one iteration.
    block_q: int
    block_k: int
    # A worker is a thread, or on tensor cores a subgroup. Workers along N divide the keys in Q·Kᵀ, and the
    # value columns in P·V.
    workers_m: int
    workers_n: int = 1
    # Whether keys and values go through shared memory. Otherwise each thread takes one row, and reads them
    # itself.
    staged: bool = True
    # The workgroups among which the keys are divided (split-KV). A second dispatch combines their results.
    split_kv: int = 1
    # The shape of the tensor core instruction, or None for FMAs.
    mma: MmaShape | None = None
    # The subgroup size that the kernel relies on, for tensor cores or for shuffles.
    subgroup_size: int | None = None

    @property
    def threads(self) -> int:
        return (
            self.workers_m * self.workers_n * (self.subgroup_size if self.mma and self.subgroup_size else 1)
        )

    @property
    def threads_per_row(self) -> int:
        """The threads that share one row of scores in the online softmax."""
        return self.threads // self.block_q

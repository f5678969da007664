"""How a matrix product is divided among workgroups, and a workgroup's tile among its workers."""

from __future__ import annotations

from dataclasses import dataclass

from targets.vulkan.compiler.kernels.tir import LANES
from targets.vulkan.device.info import MmaShape


@dataclass(frozen=True)
class GemmConfig:
    # A workgroup's tile of the result, and how much of K an iteration of its main loop takes.
    block_m: int
    block_n: int
    block_k: int
    # A worker is a thread, or on tensor cores a subgroup. Those along K add up their results at the end.
    workers_m: int
    workers_n: int
    workers_k: int = 1
    # Pipeline stages: copies of the tiles in shared memory. With 0, each thread reads its operands itself.
    stages: int = 0
    # The workgroups among which K is divided. A second dispatch adds their results in a fixed order.
    split_k: int = 1
    # Neighbouring columns that a thread holds. With 1, neighbouring threads take neighbouring columns.
    width: int = LANES
    # The shape of the tensor core instruction, or None for FMAs.
    mma: MmaShape | None = None
    # The subgroup size that the kernel relies on, for tensor cores or for shuffles.
    subgroup_size: int | None = None

    @property
    def workers(self) -> int:
        return self.workers_m * self.workers_n * self.workers_k

    @property
    def threads_per_worker(self) -> int:
        return self.subgroup_size if self.mma and self.subgroup_size else 1

    @property
    def threads(self) -> int:
        return self.workers * self.threads_per_worker

    @property
    def worker_tile(self) -> tuple[int, int, int]:
        """A worker's share of M, N and K."""
        return self.block_m // self.workers_m, self.block_n // self.workers_n, self.block_k // self.workers_k

    @property
    def shuffled_workers(self) -> int:
        """The threads along K that lie in one subgroup, and so reduce by shuffles."""
        if self.mma or not self.subgroup_size:
            return 1
        return max(1, min(self.workers_k, self.subgroup_size // (self.workers_m * self.workers_n)))

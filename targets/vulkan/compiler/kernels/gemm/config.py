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
    # Copies of the tiles in shared memory. With none, each thread reads its operands itself.
    stages: int = 0
    # Workgroups that share out K. A second dispatch adds their results, always in the same order.
    split_k: int = 1
    # Neighbouring columns that a thread holds. With 1, neighbouring threads take neighbouring columns.
    width: int = LANES
    # The instruction of the tensor cores, if it uses them.
    mma: MmaShape | None = None
    # Set if it counts on subgroups of this size, for tensor cores or for shuffles.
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
        """How many threads along K lie in one subgroup, and add up by shuffles."""
        if self.mma or not self.subgroup_size:
            return 1
        return max(1, min(self.workers_k, self.subgroup_size // (self.workers_m * self.workers_n)))

"""What a user asks to have partitioned."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from pathlib import Path

from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.errors import InputError
from targets.vulkan.plan.request import Request

# A CPU does about this many operations in the time that a submit and a wait take.
MIN_PARTITION_WORK = 10_000_000


@dataclass(frozen=True)
class Job:
    # Its model is a path or bytes.
    request: Request
    device: DeviceInfo
    min_partition_work: float = MIN_PARTITION_WORK
    # Where the session's options say that external data is, in place of the model's own folder.
    data_folder: str | None = None

    def __post_init__(self) -> None:
        work = self.min_partition_work
        if not isinstance(work, Real) or isinstance(work, bool) or not 0 <= float(work) < math.inf:
            raise InputError(f"`min_partition_work` is {work!r}. Give a number of operations, 0 or more.")

    @property
    def location(self) -> Path | None:
        """Where the model lies or would lie. The names of its external data are relative to that."""
        if self.data_folder:
            return Path(self.data_folder, "model.onnx")
        return None if isinstance(self.request.model, bytes) else Path(self.request.model)

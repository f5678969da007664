"""The caller's device tensors in one run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from targets.vulkan.errors import InputError
from targets.vulkan.plan.steps import Port, numpy_dtype
from targets.vulkan.runtime import Buffer, Device
from targets.vulkan.runtime.tensor import Tensor
from targets.vulkan.runtime.trace import PlanTrace


@dataclass(frozen=True)
class BoundTensors:
    # The inputs by buffer name, and the outputs by output name.
    sources: Mapping[str, Tensor]
    into: Mapping[str, Tensor]

    def key(self) -> list[dict[str, int]]:
        """A key for recordings.

        It is unique for as long as this object, which holds the tensors, is alive.
        """
        return [{name: id(tensor) for name, tensor in side.items()} for side in (self.sources, self.into)]

    def check(self, outputs: Sequence[Port], device: Device) -> None:
        names = [port.name for port in outputs if port.buffer is not None]
        used = list(self.sources.values())
        for name, tensor in self.into.items():
            if name not in names:
                raise InputError(
                    f"The model has no output tensor named {name!r}. It has: {', '.join(names)}."
                )
            if not isinstance(tensor, Tensor):
                raise InputError(f"The output {name!r} needs a vulkan.Tensor. Pass one.")
            if tensor in used:
                raise InputError(
                    f"The tensor for {name!r} is also an input or another output. Pass a new one."
                )
            used.append(tensor)
        if any(tensor._buffer.device is not device for tensor in used):
            raise InputError("A tensor is on another device than the model, or on a lost one. Make it again.")

    def destinations(self, outputs: Sequence[Port], trace: PlanTrace) -> list[tuple[str, Buffer]]:
        """For each output that stays on the device, its buffer's name and the memory that takes it."""
        found = []
        for port in outputs:
            if port.buffer is not None and port.name in self.into:
                tensor, shape = self.into[port.name], trace.shape(port)
                if (tensor.shape, tensor.dtype) != (shape, numpy_dtype(port.dtype)):
                    raise InputError(
                        f"The output {port.name!r} needs a vulkan.Tensor of {port.dtype}{list(shape)}. "
                        "Pass one."
                    )
                found.append((trace.buffer(port.buffer), tensor._buffer))
        return found

"""Importers: from another framework's model to a Relax module in the form that the passes expect."""

from dataclasses import dataclass, field

import numpy as np
import tvm

from relax_passes.errors import Error

__all__ = ["Imported", "NeedsValues"]


@dataclass(frozen=True)
class Imported:
    """`module["main"]` takes the inputs and then the weights, and returns a tensor or a flat tuple."""

    module: tvm.IRModule
    weights: list[np.ndarray]
    input_names: list[str]
    output_names: list[str]
    # For reports: by a variable's name, the model's name for the node whose result it is.
    node_names: dict[str, str] | None = field(default=None, kw_only=True)
    # The names of the first few weights, which are state: their arrays are the first call's values, and
    # `main` returns the next call's after its outputs. They count among its `num_input`.
    state_names: tuple[str, ...] = field(default=(), kw_only=True)
    # Whether axes of the inputs have one symbol only because the model gives them one name.
    _shares_size_names: bool = field(default=False, kw_only=True)


class NeedsValues(Error):
    """The graph's structure depends on what these inputs hold, as where axes or pads are inputs."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(
            f"the model's structure depends on what its inputs {', '.join(map(repr, names))} hold. "
            "Fix them with `values`, or --value on the command line."
        )
        self.names = names


class NeedsShapes(Error):
    """The rank of an output may depend on the sizes of these inputs."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(
            f"the rank of the model's outputs depends on the sizes of {', '.join(map(repr, names))}. "
            "Fix them with `shapes`, or --shape on the command line."
        )
        self.names = names

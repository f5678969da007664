"""Importers: from another framework's model to a Relax module in the form that the passes expect."""

from dataclasses import dataclass

import numpy as np
import tvm


@dataclass(frozen=True)
class Imported:
    """`module["main"]` takes the inputs and then the weights, and returns a tensor or a flat tuple."""

    module: tvm.IRModule
    weights: list[np.ndarray]
    input_names: list[str]
    output_names: list[str]

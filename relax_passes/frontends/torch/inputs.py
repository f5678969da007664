"""A variable for each input of a program, with the sizes that the user fixes or names."""

import numbers
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from tvm import relax
from tvm.ir import Var

from relax_passes.errors import Error
from relax_passes.frontends.torch.node import dtype_name
from relax_passes.frontends.torch.symbols import Symbols, expression

Shapes = Mapping[str, Sequence[int | str]]


def input_variables(inputs: Mapping[str, torch.fx.Node], shapes: Shapes, symbols: Symbols) -> dict[str, Var]:
    """A dynamic size is named after the first place where it stands, as in `image_0`."""
    values = {name: node.meta["val"] for name, node in inputs.items()}
    _match_given(values, shapes, symbols)
    places = [
        (f"{name}_{axis}", size)
        for name, value in values.items()
        for axis, size in enumerate(getattr(value, "shape", ()))
    ]
    # Plain symbols come first, so that `2 * n` is solved for `n` only where no input has `n` itself.
    for name, size in sorted(places, key=lambda place: not expression(place[1]).is_Symbol):
        if symbols.unknowns(size):
            rule = f"The size {name} must be {size} for some whole {symbols.unknowns(size).pop()}."
            symbols.match(size, Var(name, "int64"), f"{rule} Pad the input, or export the model for it.")
    return {name: _variable(name, value, symbols) for name, value in values.items()}


def _variable(name: str, value: Any, symbols: Symbols) -> Var:
    if isinstance(value, torch.Tensor):
        return Var(name, relax.TensorType(list(map(symbols.size, value.shape)), dtype_name(value.dtype)))
    if not isinstance(value, torch.SymInt | int):
        raise Error(
            f"the input '{name}' is a {type(value).__name__}; only tensors and integers are supported"
        )
    variable = Var(name, "int64")
    symbols.match_integer_input(value, variable)
    return variable


def _match_given(values: Mapping[str, Any], shapes: Shapes, symbols: Symbols) -> None:
    def is_size(entry: object) -> bool:
        is_count = isinstance(entry, numbers.Integral) and int(entry) >= 0
        return is_count or (isinstance(entry, str) and bool(entry))

    named: dict[str, Var] = {}
    for name, shape in shapes.items():
        if name not in values:
            raise Error(f"shapes names '{name}', which is not an input; the inputs are {list(values)}")
        if isinstance(shape, str) or not isinstance(shape, Collection) or not all(map(is_size, shape)):
            raise Error(f"the shape of '{name}' must be a list of sizes (0 or more) and names, not {shape!r}")
        declared = tuple(getattr(values[name], "shape", ()))
        given = f"shapes gives {tuple(shape)} for '{name}', but the model was exported for {declared}"
        if len(shape) != len(declared):
            raise Error(f"{given}; give {len(declared)} sizes")
        for axis, (old, new) in enumerate(zip(declared, shape, strict=True)):
            if isinstance(new, str) and not symbols.unknowns(old) and symbols.number(old) is None:
                continue
            if isinstance(new, str) and not symbols.unknowns(old):
                raise Error(f"{given}; axis {axis} is fixed at {symbols.number(old)}")
            size = named.setdefault(new, Var(new, "int64")) if isinstance(new, str) else int(new)
            symbols.match(old, size, f"{given}; axis {axis} cannot be {new}")

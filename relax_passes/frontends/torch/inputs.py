"""A variable for each input of a program, with the sizes that the user fixes or names."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from tvm import relax
from tvm.ir import Var

from relax_passes.errors import Error
from relax_passes.frontends.arguments import Shapes, check_shapes
from relax_passes.frontends.torch.arrays import dtype_name
from relax_passes.frontends.torch.symbols import Symbols, expression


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
    _match_places([place for place in places if expression(place[1]).is_Symbol], symbols)
    integers = {
        name: _integer(name, value, symbols)
        for name, value in values.items()
        if not isinstance(value, torch.Tensor)
    }
    _match_places(places, symbols)
    return {
        name: integers[name] if name in integers else _tensor(name, value, symbols)
        for name, value in values.items()
    }


def _match_places(places: Sequence[tuple[str, Any]], symbols: Symbols) -> None:
    for name, size in places:
        if symbols.unknowns(size):
            rule = f"The size {name} must be {size} for some whole {symbols.unknowns(size).pop()}."
            symbols.match(size, Var(name, "int64"), f"{rule} Pad the input, or export the model for it.")


def _tensor(name: str, value: torch.Tensor, symbols: Symbols) -> Var:
    shape = [*map(symbols.size, value.shape), *[2] * value.is_complex()]
    return Var(name, relax.TensorType(shape, dtype_name(value.dtype)))


def _integer(name: str, value: Any, symbols: Symbols) -> Var:
    if not isinstance(value, torch.SymInt | int):
        raise Error(
            f"the input '{name}' is a {type(value).__name__}; only tensors and integers are supported"
        )
    variable = Var(name, "int64")
    symbols.match_integer_input(value, variable)
    return variable


def _match_given(values: Mapping[str, Any], shapes: Shapes, symbols: Symbols) -> None:
    check_shapes(shapes, values)
    named: dict[str, Var] = {}
    for name, shape in shapes.items():
        value = values[name]
        declared = (*value.shape, *[2] * value.is_complex()) if isinstance(value, torch.Tensor) else ()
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

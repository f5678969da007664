"""Symbolic sizes for one trace. Dynamo's own take no more guards once its frame is compiled."""

from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP, DimDynamic, ShapeEnv

from relax_passes.frontends.torch.private import FakeTensorMode, LocalSource, check
from targets.vulkan.torch_backend.strides import extent

# The position of an operand, and an index into its `_numbers`.
_Place = tuple[int, int]


class Sizes:
    """Has a symbol wherever Dynamo has one, and for the lengths and offsets that follow the arguments."""

    def __init__(self, traced: Sequence[Any], operands: Sequence[Any]) -> None:
        self.environment = ShapeEnv()
        self.mode = FakeTensorMode(shape_env=self.environment, allow_non_fake_inputs=True)
        self.symbols: list[torch.SymInt] = []
        self._places: list[_Place] = []
        self._names: list[sympy.Basic] = []
        self._numbers = [_numbers(operand) for operand in operands]

        dynamic = [
            (number.node.expr, (position, index))
            for position, value in enumerate(traced)
            for index, number in enumerate(_numbers(value))
            if isinstance(number, torch.SymInt)
        ]
        # Dynamo passes a tensor's size as an integer too, and the integer comes first.
        of_tensors = {expr for expr, (position, _) in dynamic if isinstance(operands[position], torch.Tensor)}
        renamed: dict[sympy.Basic, sympy.Basic] = {}
        # Plain symbols come first, so that a stride becomes a product of sizes, as it is for Dynamo.
        for expr, (position, index) in sorted(dynamic, key=lambda entry: not entry[0].is_Symbol):
            value = self._numbers[position][index]
            if expr not in renamed and not expr.free_symbols <= renamed.keys():
                renamed[expr] = self._define((position, index), is_size=expr in of_tensors).node._expr
            own = self.environment.create_symintnode(expr.xreplace(renamed), hint=value)
            self._numbers[position][index] = own
        for position in range(len(traced), len(operands)):
            self._numbers[position][0] = self._define((position, 0), is_size=False)

    def fake(self, position: int, operand: Any, keeps_offset: bool) -> Any:
        """A stand-in for the operand, which shares its memory with no other."""
        numbers = self._numbers[position]
        if not isinstance(operand, torch.Tensor):
            return numbers[0] if numbers else operand
        shape, strides = numbers[: operand.ndim], numbers[operand.ndim :]
        kind = {"dtype": operand.dtype, "device": operand.device}
        with self.mode:
            if keeps_offset and (offset := operand.storage_offset()):
                storage = torch.empty(offset + extent(shape, strides), **kind)
                return storage.as_strided(shape, strides, offset).detach()
            return torch.empty_strided(shape, strides, **kind)

    def values(self, operands: Sequence[Any]) -> dict[sympy.Basic, int]:
        """The value of each symbol in a call."""
        numbers = (_numbers(operands[position])[index] for position, index in self._places)
        return dict(zip(self._names, numbers, strict=True))

    def guard(self) -> Callable[[Sequence[Any]], bool]:
        """Tests a call's operands for all that has been assumed about the symbols so far."""
        text = self.environment.produce_guards_expression(self.symbols, ignore_static=False)
        code = compile(text or "True", "<guards>", "eval")

        def holds(operands: Sequence[Any]) -> bool:
            numbers = {f"t{index}": number for index, number in enumerate(self.values(operands).values())}
            return eval(code, SYMPY_INTERP, {"L": numbers})

        return holds

    def _define(self, place: _Place, is_size: bool) -> torch.SymInt:
        value, source = self._numbers[place[0]][place[1]], LocalSource(f"size{len(self.symbols)}")
        name = self.environment.create_symbol(
            value,
            source,
            DimDynamic.DYNAMIC,
            positive=True if is_size and value > 1 else None,
            do_not_specialize_zero_one=not (is_size and value > 1),
        )
        symbol = self.environment.create_symintnode(name, hint=value, source=source)
        # The importer has no negative symbols, so such a number is fixed.
        check(symbol >= 0 if value >= 0 else symbol == value)
        self.symbols.append(symbol)
        self._places.append(place)
        self._names.append(name)
        return symbol


def _numbers(value: Any) -> list[Any]:
    if isinstance(value, torch.Tensor):
        return [*value.shape, *value.stride()]
    return [value] if isinstance(value, int | torch.SymInt) else []

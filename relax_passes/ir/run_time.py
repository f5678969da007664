"""Sizes that a run reads from a tensor, and conditions that it checks on sizes and on data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tvm import relax, tirx
from tvm.ir import Expr, StringImm, Type, Var

from relax_passes.errors import Error
from relax_passes.ir.exprs import op_name, shape_of

_HOLDS = relax.ShapeType([1])
# TVMScript cannot parse a literal tuple that holds a string, so the VM's own function makes it.
_MAKE_TUPLE = "vm.builtin.make_tuple"
# It ends the message of an assumption, and so marks one.
_ASSUMED = "The model was compiled for them to be equal."


@dataclass(frozen=True)
class Check:
    """A run-time check, written as a match_cast of the tuple (subject, message).

    No pass drops a match_cast, whereas an assertion would be impure. A shape must be [1], and a tensor must
    be all false.
    """

    subject: Expr
    message: str

    @classmethod
    def that(cls, condition: Expr, message: str) -> Check:
        """The check of a condition on the symbolic sizes."""
        return cls(relax.ShapeExpr([tirx.Cast("int64", tirx.convert(condition))]), message)

    @classmethod
    def cast_from(cls, value: Expr) -> Check | None:
        """The check whose tuple `value` makes, if there is one."""
        if op_name(value) != "call_pure_packed" or getattr(value.args[0], "global_symbol", "") != _MAKE_TUPLE:
            return None
        _, *fields = value.args
        is_check = len(fields) == 2 and isinstance(fields[1], StringImm)
        return cls(fields[0], fields[1].value) if is_check else None

    @property
    def is_on_data(self) -> bool:
        return isinstance(self.subject.ty, relax.TensorType)

    @property
    def is_assumption(self) -> bool:
        return self.message.endswith(_ASSUMED)

    def cast(self, bind: Callable[[Expr], Expr]) -> tuple[Expr, Type]:
        """The match_cast's value and type.

        `bind` names a value, since TVM's VM cannot compute sizes in a cast.
        """
        pair = relax.call_pure_packed(
            _MAKE_TUPLE, bind(self.subject), StringImm(self.message), ty_args=relax.AnyType()
        )
        wanted = self.subject.ty if self.is_on_data else _HOLDS
        return bind(pair), relax.TupleType([wanted, relax.AnyType()])

    def emit(self, builder: relax.BlockBuilder) -> None:
        value, ty = self.cast(lambda subject: subject if isinstance(subject, Var) else builder.emit(subject))
        builder.match_cast(value, ty, "checked")


def sizes_from(builder: relax.BlockBuilder, vector: Expr) -> list[Var]:
    """A new symbolic size for each element of an int64 vector. A run waits for the device there."""
    vector = builder.normalize(vector)
    shape = shape_of(vector.ty)
    if shape is None or len(shape) != 1 or not isinstance(shape[0], int):
        raise Error(f"sizes must come from a vector of fixed length, not from {vector.ty}")
    sizes = [Var(builder.get_unique_name("size"), "int64") for _ in range(shape[0])]
    builder.match_cast(builder.emit(relax.op.tensor_to_shape(vector)), relax.ShapeType(sizes))
    return sizes


def require(builder: relax.BlockBuilder, condition: Expr, message: str) -> None:
    """Makes a run fail with `message` unless a condition on the symbolic sizes holds."""
    Check.that(condition, message).emit(builder)


def assume(builder: relax.BlockBuilder, condition: Expr, sizes: str) -> None:
    """Like `require`, where the model itself allows more. `sizes` is a sentence that names two sizes."""
    require(builder, condition, f"{sizes} {_ASSUMED}")


def refuse_any(builder: relax.BlockBuilder, faults: Var, message: str) -> None:
    """Makes a run fail with `message` if any of these bools is true. TVM's virtual machine ignores it."""
    Check(faults, message).emit(builder)

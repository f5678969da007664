"""Seeded modules with weights, in the forms that lifting treats differently."""

import random
from dataclasses import dataclass

import tvm
import tvm_ffi
from tvm import relax
from tvm.ir import Expr, Type, Var
from tvm.relax import op


@dataclass
class _Recipe:
    """What all the functions of a module have in common, so that they have work to share."""

    weight_kinds: list[str]
    step_seeds: list[float]
    input_kind: str
    has_casts: bool
    has_plain_blocks: bool


def random_module(seed: int, names: str) -> tvm.IRModule:
    """A function for each letter of `names`. All take the same weights, and each differs a little."""
    rng = random.Random(seed)
    kinds = ["fixed"] * 4 + rng.choice([[], ["pair"], ["m", "m", "k"], ["m", "pair", "shape"]])
    recipe = _Recipe(
        weight_kinds=rng.choices(kinds, k=rng.choice([0, 1, 1, 2, 2, 3, 4])),
        step_seeds=[rng.random() for _ in range(rng.randint(2, 14))],
        input_kind=rng.choice(["fixed", "fixed", "n", "m"]),
        has_casts=rng.random() < 0.25,
        has_plain_blocks=rng.random() < 0.3,
    )
    builder = relax.BlockBuilder()
    for name in names:
        _Writer(builder, recipe).write(name, rng)
    return builder.get()


class _Writer:
    def __init__(self, builder: relax.BlockBuilder, recipe: _Recipe) -> None:
        self.builder = builder
        self.recipe = recipe
        self.rng = random.Random()
        self.sizes = {name: Var(name, "int64") for name in "mkn"}
        self.x = Var("x", self._type(recipe.input_kind))
        self.weights = [Var(f"w{index}", self._type(kind)) for index, kind in enumerate(recipe.weight_kinds)]
        self.values = list(self.weights)
        self.is_dataflow = True

    def write(self, name: str, rng: random.Random) -> None:
        seeds = [seed if rng.random() < 0.9 else rng.random() for seed in self.recipe.step_seeds]
        cuts = sorted(rng.choices(range(len(seeds) + 1), k=2)) if self.recipe.has_plain_blocks else [0, 0]
        with self.builder.function(name, [self.x, *self.weights], {"num_input": 1}):
            with self.builder.dataflow():
                self._steps(seeds[: cuts[0]])
            self.values = [value for value in self.values if not isinstance(value, relax.DataflowVar)]
            self.is_dataflow = False
            self._steps(seeds[cuts[0] : cuts[1]])
            self.is_dataflow = True
            with self.builder.dataflow():
                self._steps(seeds[cuts[1] :])
                result = self.builder.emit_output((self.x, *(v for v in self.values if rng.random() < 0.3)))
            if self.weights and rng.random() < 0.05:
                result = relax.Tuple([result, rng.choice(self.weights)])
            self.builder.emit_func_output(result)

    def _type(self, kind: str) -> Type:
        if kind == "pair":
            return tvm.ir.TupleType([self._type("fixed")] * 2)
        if kind == "shape":
            return relax.ShapeType([self.sizes["k"], 2])
        return relax.TensorType([self.sizes.get(kind, 2), 2], "float32")

    def _steps(self, seeds: list[float]) -> None:
        steps = [self._unary, self._binary, self._with_input, self._tuple, self._item] * 2
        steps += [self._alias, self._constant, self._stop, self._sum, self._sized, self._repack, self._again]
        steps += [self._cast] * 2 * self.recipe.has_casts
        for seed in seeds:
            self.rng.seed(seed)
            value = self.rng.choice(steps)()
            is_output = self.is_dataflow and self.rng.random() < 0.3
            self.values.append((self.builder.emit_output if is_output else self.builder.emit)(value))

    def _pick(self, kind: type = object) -> Expr:
        """Favours recent values, so that chains form."""
        found = [value for value in self.values if isinstance(value.ty, kind)]
        return self.rng.choice(found + found[-2:]) if found else self.x

    def _tensor(self) -> Expr:
        return self._pick(relax.TensorType)

    def _unary(self) -> Expr:
        return self.rng.choice([op.tanh, op.negative])(self._tensor())

    def _binary(self) -> Expr:
        return self._add(self._tensor(), self._tensor())

    def _with_input(self) -> Expr:
        return self._add(self.x, self._tensor())

    def _add(self, a: Expr, b: Expr) -> Expr:
        return op.add(a, b if tvm_ffi.structural_equal(a.ty, b.ty) else op.sum(b))

    def _sum(self) -> Expr:
        return op.sum(self._tensor())

    def _alias(self) -> Expr:
        return self._pick()

    def _stop(self) -> Expr:
        return op.builtin.stop_lift_params(self._tensor())

    def _constant(self) -> Expr:
        one = relax.const(1.0, "float32")
        return self.rng.choice([one, op.full([2, 2], one)])

    def _sized(self) -> Expr:
        """Reads a symbolic size of the parameters."""
        types = tvm.ir.TupleType([param.ty for param in (self.x, *self.weights)])
        size = self.rng.choice([2, *relax.analysis.definable_tir_vars_in_type(types)])
        filler = self.rng.choice([relax.const(2.0, "float32"), op.sum(self._tensor())])
        return op.full([size, 2], filler)

    def _tuple(self) -> Expr:
        fields = [self._pick() for _ in range(self.rng.randint(1, 3))]
        extras = [[], [], [], [relax.const(3.0, "float32")], [relax.Tuple([self._pick()])]]
        return relax.Tuple(fields + self.rng.choice(extras))

    def _item(self) -> Expr:
        source = self._pick(tvm.ir.TupleType)
        if source.same_as(self.x):
            return self._tuple()
        return relax.TupleGetItem(source, self.rng.randrange(len(source.ty.fields)))

    def _repack(self) -> Expr:
        """Lists all the items of a tuple, or all the weights."""
        source = self._pick(tvm.ir.TupleType)
        if source.same_as(self.x):
            return relax.Tuple(self.weights or [self.x])
        return relax.Tuple([relax.TupleGetItem(source, index) for index in range(len(source.ty.fields))])

    def _again(self) -> Expr:
        """Repeats an earlier binding."""
        var = self._pick()
        value = self.builder.lookup_binding(var)
        reads = [] if value is None else relax.analysis.free_vars(value)
        is_visible = all(
            read in set(self.values) or not isinstance(read, relax.DataflowVar) for read in reads
        )
        return value if value is not None and is_visible else var

    def _cast(self) -> Expr:
        """Casts to the same type, or gives a size a new name."""
        source = self._tensor()
        renamed = relax.TensorType([Var("rows", "int64"), 2], "float32")
        ty = renamed if source.ty.ndim == 2 and self.rng.random() < 0.5 else source.ty
        return self.builder.match_cast(source, ty)

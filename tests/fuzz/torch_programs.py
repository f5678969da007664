"""Random PyTorch programs with views and writes, and eager PyTorch's answers."""

import re
import warnings

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from tests.frontends.onnx.random_graphs.drawing import SIZES, Chooser, Unfit, need, quarters
from tests.fuzz.program import (
    MAX_ELEMENTS,
    Call,
    NotExportable,
    Program,
    is_tame,
    other_inputs,
    with_special_values,
)
from tests.fuzz.torch_steps import STEPS

_DTYPES = ["float32"] * 6 + ["float16"] * 2 + ["int64", "int32"]
_REFUSALS = (RuntimeError, IndexError, ValueError, TypeError)
_NAMES = {"torch": torch, "F": torch.nn.functional}


class _Draw(Chooser):
    """Runs each line as it is added."""

    def __init__(self, seed):
        super().__init__(seed)
        self.inputs, self.weights, self.lines, self.is_exact, self.values = {}, {}, {}, {}, {}
        self.allows_special_values = True

    def shape(self, x):
        return list(self.values[x].shape)

    def axis(self, x):
        return self.pick(range(-len(self.shape(x)), len(self.shape(x))))

    def input(self, shape, dtype):
        name = f"x{len(self.inputs)}"
        self.inputs[name], self.is_exact[name] = quarters(self.rng, shape, dtype), True
        self.values[name] = torch.tensor(self.inputs[name])
        return name

    def weight(self, shape, like):
        """Any quantizer keeps a weight of two levels nearly as it is."""
        name = f"w{len(self.weights)}"
        self.weights[name] = torch.tensor(self.rng.choice([-0.125, 0.125], shape)).to(self.values[like].dtype)
        return name

    def partner(self, x):
        return self.pick([name for name, value in self.values.items() if list(value.shape) == self.shape(x)])

    def add(self, code, kind):
        name = f"t{len(self.lines)}"
        reads_exact = all(self.is_exact[read] for read in re.findall(r"\b[xt]\d+", code))
        need(reads_exact or kind != "jumps")
        self.lines[name] = code
        self.is_exact[name] = kind == "exact" or (reads_exact and kind != "smooth")
        value = self.values[name] = eval(code, _NAMES | self.weights | self.values)
        need(0 < value.numel() <= 4000 and is_tame(value.numpy(), self.is_exact[name]))
        return name

    def step(self):
        """False if it did not fit, and has left no trace."""
        lines, weights = dict(self.lines), dict(self.weights)
        try:
            x = list(self.values)[-1] if self.chance(0.7) else self.pick(list(self.values))
            self.add(*self.pick(STEPS)(self, x))
        except (Unfit, *_REFUSALS):
            self.lines, self.weights = lines, weights
            self.values = self.evaluate(self.inputs)
            return False
        return True

    def evaluate(self, inputs, check=lambda name, value: None):
        values = {name: torch.tensor(array) for name, array in inputs.items()}
        for name, code in self.lines.items():
            values[name] = eval(code, _NAMES | self.weights | values)
            check(name, values[name])
        return values


def _module(draw, outputs):
    body = [*(f"{w} = self.{w}" for w in draw.weights), *(f"{t} = {code}" for t, code in draw.lines.items())]
    text = "\n    ".join(
        [f"def forward(self, {', '.join(draw.inputs)}):", *body, f"return [{', '.join(outputs)}]"]
    )
    scope = dict(_NAMES)
    exec(text, scope)
    module = type("Random", (torch.nn.Module,), {"forward": scope["forward"]})()
    for name, weight in draw.weights.items():
        module.register_buffer(name, weight)
    return module, text


def draw_program(seed, precision):
    draw = _Draw(seed)
    rank = draw.pick([1, 2, 2, 3, 3, 4, 4])
    shape = [draw.pick(SIZES[:7] if rank > 3 else SIZES) for _ in range(rank)]
    axes = [f"n{axis}" if size > 2 and draw.chance(0.3) else None for axis, size in enumerate(shape)]
    for _ in range(draw.between(1, 2)):
        draw.input(shape, draw.pick(_DTYPES))
    steps, by_compile = draw.between(3, 6), draw.chance(0.2)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        while steps:
            steps -= draw.step()
        *earlier, last = draw.lines
        outputs = [*(name for name in earlier if draw.chance(0.25)), last]
        trials = list(other_inputs(draw.rng, draw.inputs, dict.fromkeys(draw.inputs, axes)))
        if draw.allows_special_values:
            trials.append(("special values", with_special_values(draw.rng, draw.inputs)))
        calls = [_call(draw, outputs, *trial) for trial in [("its own inputs", draw.inputs), *trials]]
    module, text = _module(draw, outputs)

    def build(compile):
        if by_compile:
            return _compiled(module, precision, any(axes))
        dynamic = {axis: torch.export.Dim.AUTO for axis, name in enumerate(axes) if name}
        examples = tuple(map(torch.tensor, draw.inputs.values()))
        try:
            exported = torch.export.export(module, examples, dynamic_shapes=[dynamic] * len(examples))
        except GuardOnDataDependentSymNode as error:
            raise NotExportable(str(error).partition("\n")[0]) from error
        return _exported(compile(exported))

    has_halves = any(value.dtype == torch.float16 for value in draw.values.values())
    about = {name: f"{array.dtype}{list(array.shape)}" for name, array in draw.inputs.items()}
    text = f"# {about}, symbolic: {axes}, by {'compile' if by_compile else 'export'}\n{text}"
    return Program(text, build, list(filter(None, calls[:3] if by_compile else calls)), has_halves)


def _call(draw, outputs, about, inputs):
    """The outputs, and then the inputs as the program leaves them. None if it fails or grows wild."""

    def check(name, value):
        need(value.numel() <= MAX_ELEMENTS and is_tame(value.numpy(), draw.is_exact[name]))

    has_squares = any("mT" in code or "attention" in code for code in draw.lines.values())
    try:
        need(not has_squares or all(array.size < 20000 for array in inputs.values()))
        values = draw.evaluate(inputs, check)
    except (Unfit, *_REFUSALS):
        return None
    return Call(about, inputs, [(values[name].numpy(), draw.is_exact[name]) for name in (*outputs, *inputs)])


def _exported(model):
    def run(inputs):
        results = model.run(inputs)
        afterwards = [results.pop(f"{name}_updated", array) for name, array in inputs.items()]
        return [*results.values(), *afterwards]

    return run


def _compiled(module, precision, is_dynamic):
    torch.compiler.reset()
    options = {"precision": precision.value}
    compiled = torch.compile(module, backend="relax_vulkan", dynamic=is_dynamic, options=options)

    def run(inputs):
        tensors = [torch.tensor(array) for array in inputs.values()]
        return [np.array(tensor.numpy()) for tensor in (*compiled(*tensors), *tensors)]

    return run

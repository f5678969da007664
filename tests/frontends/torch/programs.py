"""Tables of small functions, exported as one program and compared with eager PyTorch."""

import inspect

import numpy as np
import torch

from relax_passes.frontends.torch.arrays import to_array
from targets import vulkan
from targets.vulkan.support.measure import relative_error

_HALF_TOLERANCES = {"float16": 2e-3, "bfloat16": 8e-3}


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape)))


def trained(module):
    """The default weights and statistics are zeros and ones, which hide mistakes."""
    for seed, (name, tensor) in enumerate(module.state_dict().items()):
        if tensor.is_floating_point():
            values = normal(*tensor.shape, seed=seed) * 0.4
            tensor.copy_(values.abs() + 0.5 if name.endswith("var") else values)
    return module.eval()


class Table(torch.nn.Module):
    """A case is a function of the inputs that its parameters name, or a layer and its inputs' names."""

    def __init__(self, cases):
        super().__init__()
        self.cases = {
            name: case if isinstance(case, tuple) else (case, *inspect.signature(case).parameters)
            for name, case in cases.items()
        }
        self.layers = torch.nn.ModuleList(
            f for f, *_ in self.cases.values() if isinstance(f, torch.nn.Module)
        )

    def forward(self, given):
        results = {}
        for name, (function, *operands) in self.cases.items():
            parts = torch.utils._pytree.tree_leaves(function(*(given[operand] for operand in operands)))
            results |= {f"{name}_{index}": part for index, part in enumerate(parts)}
        return results


def export(cases, inputs, dynamic=None):
    shapes = dynamic and ({name: dynamic.get(name) for name in inputs},)
    return torch.export.export(Table(cases), (inputs,), dynamic_shapes=shapes)


def assert_table_matches(cases, inputs, dynamic=None, others=(), tolerance=1e-5):
    """Gives the compiled model. One compile must serve `inputs` and all the `others`."""
    model = vulkan.compile(export(cases, inputs, dynamic))
    for each in (inputs, *others):
        feeds = {name: to_array(x) if torch.is_tensor(x) else x for name, x in each.items()}
        actual = model.run({f"given_{name}": value for name, value in feeds.items()})
        with torch.no_grad():
            expected = {name: to_array(torch.as_tensor(value)) for name, value in Table(cases)(each).items()}
        assert actual.keys() == expected.keys()
        errors = {name: relative_error(np.asarray(actual[name]), expected[name]) for name in expected}
        limits = {name: _HALF_TOLERANCES.get(array.dtype.name, tolerance) for name, array in expected.items()}
        wrong = {name: error for name, error in errors.items() if error > limits[name]}
        assert not wrong, str(wrong)
    return model

"""Small problems of odd and symbolic sizes for each kind of product, and every config that each may take."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from random import Random
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from tvm import relax
from tvm.relax import op

from targets.vulkan.compiler import driver
from targets.vulkan.compiler.fusion import build_kernels
from targets.vulkan.compiler.importing import import_model
from targets.vulkan.compiler.kernels import algorithms
from targets.vulkan.device import records
from targets.vulkan.plan.request import Precision
from targets.vulkan.tools.tuning.subjects import subjects_of
from tests.vulkan.graphs import make_module, random

PRECISIONS = [precision.value for precision in Precision]


@dataclass(frozen=True)
class Problem:
    function: Callable
    reference: Callable
    # The shapes of the inputs, and then that of the weight, whose second axis is summed.
    inputs: list
    weight: tuple | None = None
    # Values of the symbolic sizes to run at. The first are the typical ones.
    sizes: list = field(default_factory=lambda: [{}])
    precisions: tuple = tuple(PRECISIONS)
    dtype: str = "float32"
    winograd_tile: int = algorithms.DIRECT


def _linear(x, w):
    return op.nn.relu(op.linear(x, w))


def _torch_linear(x, w):
    return F.relu(x @ w.T)


def _convolution(**options):
    return lambda x, w: op.nn.conv2d(x, w, **options), lambda x, w: F.conv2d(x, w, padding=1)


def _attention(q, k, v, bias):
    seen = torch.ones(q.shape[1], k.shape[1]).tril(k.shape[1] - q.shape[1]).bool()
    heads_first = (x.transpose(1, 2) for x in (q, k, v))
    mask = bias.masked_fill(~seen, -torch.inf)
    return F.scaled_dot_product_attention(*heads_first, mask, enable_gqa=True).transpose(1, 2)


def _causal(q, k, v, bias):
    return op.nn.attention(q, k, v, bias, causal_mask="BottomRight")


def _normed_and_gated(x, scale, w):
    both = relax.BlockBuilder.current().emit(op.split(op.linear(op.nn.rms_norm(x, scale, -1, 0.1), w), 2, 1))
    return op.multiply(op.nn.silu(both[0]), both[1])


def _torch_normed_and_gated(x, scale, w):
    gate, up = (F.rms_norm(x, scale.shape, scale, 0.1) @ w.T).chunk(2, 1)
    return F.silu(gate) * up


def _bytes(x, w):
    return op.matmul(x, op.permute_dims(w), "int32")


FLOATS = ("fp32", "fp16")
PROBLEMS = {
    "linear": Problem(_linear, _torch_linear, [(133, 275)], (77, 275)),
    "linear, symbolic": Problem(
        _linear, _torch_linear, [("m", 288)], (72, 288), [{"m": 131}, {"m": 1}, {"m": 259}]
    ),
    "gemv": Problem(_linear, _torch_linear, [(3, 1101)], (37, 1101)),
    "gemv, symbolic": Problem(_linear, _torch_linear, [("m", 1088)], (40, 1088), [{"m": 1}, {"m": 11}]),
    "gemv, normed and gated": Problem(
        _normed_and_gated, _torch_normed_and_gated, [(1, 1101), (1101,)], (74, 1101)
    ),
    "two inputs, symbolic": Problem(
        op.matmul,
        torch.matmul,
        [(2, "m", "k"), (2, "k", 40)],
        sizes=[{"m": 35, "k": 261}, {"m": 3, "k": 5}],
        precisions=FLOATS,
    ),
    "convolution": Problem(*_convolution(padding=1), [(1, 44, 7, 9)], (21, 44, 3, 3)),
    "convolution, symbolic": Problem(
        *_convolution(padding=1), [("n", 64, "h", 5)], (24, 64, 3, 3), [{"n": 1, "h": 7}, {"n": 3, "h": 1}]
    ),
    "winograd": Problem(
        *_convolution(padding=1), [(1, 35, 9, 14)], (33, 35, 3, 3), precisions=("fp32",), winograd_tile=2
    ),
    "bytes": Problem(
        _bytes, lambda x, w: x @ w.T, [(13, 531)], (41, 531), precisions=("fp32",), dtype="int8"
    ),
    "attention": Problem(
        _causal,
        _attention,
        [(1, 19, 4, 20), (1, 139, 2, 20), (1, 139, 2, 14), (1, 1, 19, 139)],
        precisions=FLOATS,
    ),
    "attention, symbolic": Problem(
        _causal,
        _attention,
        [(2, "q", 2, 16), (2, "k", 2, 16), (2, "k", 2, 16), (2, 1, 1, "k")],
        sizes=[{"q": 5, "k": 131}, {"q": 1, "k": 1}, {"q": 70, "k": 70}],
        precisions=FLOATS,
    ),
}
CASES = [(name, precision) for name, problem in PROBLEMS.items() for precision in problem.precisions]


def _array(shape, dtype, seed=0):
    """Float16 holds these exactly, so that rounding operands changes nothing."""
    if dtype == "int8":
        return np.random.default_rng(seed).integers(-128, 128, shape, np.int8)
    return random(*shape, seed=seed).astype("float16").astype("float32")


def _weight(problem):
    """Sixteen even steps, with both ends in every group, which 4 and 8 bits hold exactly."""
    if problem.dtype == "int8":
        return _array(problem.weight, "int8", seed=9)
    rng = np.random.default_rng(9)
    codes = rng.integers(0, 16, problem.weight)
    codes[:, 0::32], codes[:, 1::32] = 0, 15
    # A power of two for each 64 along the summed axis. Four bits step by 17, which eight divide.
    steps = 2.0 ** -rng.integers(8, 11, (len(codes), -(-codes.shape[1] // 64), *codes.shape[2:]))
    return ((17 * codes - 120) * steps.repeat(64, 1)[:, : codes.shape[1]]).astype("float32")


@cache
def _imported(name):
    problem = PROBLEMS[name]
    weights = [_weight(problem)] if problem.weight else []
    types = [(shape, problem.dtype) for shape in (*problem.inputs, *(w.shape for w in weights))]
    return import_model(make_module(problem.function, types, len(problem.inputs)), weights=weights)


def _forcing_algorithm(name):
    class Everywhere(dict):
        def get(self, key, default=None):
            is_algorithm = key.startswith("algorithm")
            return algorithms.algorithm_record(PROBLEMS[name].winograd_tile) if is_algorithm else default

        def __bool__(self):
            return True

    return Everywhere()


@cache
def configs_of(name, precision, device):
    typical, forced = PROBLEMS[name].sizes[0], _forcing_algorithm(name)
    subjects = subjects_of(_imported(name).module, device, Precision(precision), typical, forced)
    (subject,) = (each for each in subjects if each.is_typical and each.kernel.anchor.family != "elementwise")
    return subject.kernel.anchor.configs(replace(subject.scenario, may_split=True))


def sampled(name, precision, device):
    """One config, on tensor cores where there are any and otherwise of the kind that the problem is for."""
    configs = configs_of(name, precision, device)
    if "gemv" in name:
        configs = [config for config in configs if config.stages == 0 and config.workers_k > 1]
    # lavapipe takes seconds to compile each large tile of fragments.
    on_tensor_cores = [c for c in configs if c.mma and (device.subgroup_size > 8 or _fragments(c) <= 4)]
    return Random(f"{name} {precision}").choice(on_tensor_cores or configs)


def _fragments(config):
    """The fragments that a subgroup holds in its first product."""
    rows, columns = (
        (config.block_q, config.block_k) if hasattr(config, "block_q") else (config.block_m, config.block_n)
    )
    return rows * columns // (config.workers_m * config.workers_n * config.mma.m * config.mma.n)


def compiled(name, precision, device, config):
    """The plan and the weights, with the problem's product under `config`."""
    choose = build_kernels.choose

    def forced(kernel, *rest):
        return config if kernel.anchor.family != "elementwise" else choose(kernel, *rest)

    with (
        mock.patch.object(build_kernels, "choose", forced),
        mock.patch.object(records, "load", lambda device: _forcing_algorithm(name)),
    ):
        typical = PROBLEMS[name].sizes[0]
        return driver.compile_plan(_imported(name), device, precision=Precision(precision), typical=typical)


def examples(name):
    """Inputs, and what PyTorch makes of them in float64."""
    problem = PROBLEMS[name]
    for sizes in problem.sizes:
        shapes = [[sizes.get(size, size) for size in shape] for shape in problem.inputs]
        inputs = [_array(shape, problem.dtype, seed) for seed, shape in enumerate(shapes)]
        tensors = [torch.from_numpy(array).double() for array in (*inputs, *_imported(name).weights)]
        yield inputs, problem.reference(*tensors).numpy()

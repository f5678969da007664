"""Builds the kit's sweep: the best configs of each kernel, each as a model of its own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import tvm
from tvm import relax
from tvm.relax import op

from benchmarks import kernels
from targets.vulkan.compiler.importing import import_model
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.plan.request import Precision
from targets.vulkan.tools.tuning.subjects import subjects_of
from targets.vulkan.tools.tuning.trial import Subject

# M, N and K.
_PRODUCTS = [
    (4096, 4096, 4096),
    (4096, 768, 3072),
    (512, 2048, 2048),
    (197, 3072, 768),
    (128, 384, 1536),
    (3136, 256, 64),
    (196, 256, 1024),
    (49, 512, 2048),
]
# Pictures, channels in and out, and a picture's side, under a 3×3 filter.
_CONVOLUTIONS = [(1, 64, 56), (1, 256, 14), (1, 512, 7), (32, 256, 14), (1, 64, 480)]
# Heads, tokens, and a head's width.
_ATTENTIONS = [(96, 512, 64), (8, 1536, 64), (32, 2048, 128), (12, 128, 32)]
# N and K.
_GEMVS = [(2048, 2048), (16384, 2048), (2048, 8192), (128256, 2048)]


def _module(
    function: Callable[..., relax.Expr], shapes: Sequence[Sequence[int]], inputs: int, dtype: str
) -> tvm.IRModule:
    params = [relax.Var(f"x{i}", relax.TensorType(shape, dtype)) for i, shape in enumerate(shapes)]
    builder = relax.BlockBuilder()
    with builder.function("main", params, {"num_input": inputs}):
        with builder.dataflow():
            result = builder.emit_output(function(*params))
        builder.emit_func_output(result)
    return builder.get()


def _linear(m: int, n: int, k: int, dtype: str) -> tvm.IRModule:
    return _module(lambda x, w, b: op.nn.relu(op.linear(x, w, b)), [(m, k), (n, k), (n,)], 1, dtype)


def _convolution(pictures: int, channels: int, side: int, dtype: str) -> tvm.IRModule:
    def layer(x: relax.Expr, w: relax.Expr, b: relax.Expr) -> relax.Expr:
        return op.nn.relu(op.add(op.nn.conv2d(x, w, padding=1, data_layout="NHWC"), b))

    return _module(
        layer, [(pictures, side, side, channels), (channels, channels, 3, 3), (channels,)], 1, dtype
    )


def _attention(heads: int, tokens: int, width: int, dtype: str) -> tvm.IRModule:
    return _module(op.nn.attention, [(1, tokens, heads, width)] * 3, 3, dtype)


def _large_problems() -> Iterator[tuple[str, tuple[Callable[[], tvm.IRModule], Precision]]]:
    both = (Precision.FP32, Precision.FP16)
    kinds: list[tuple[str, Callable[..., tvm.IRModule], Sequence[tuple[int, ...]], Sequence[Precision]]] = [
        ("matmul", _linear, _PRODUCTS, both),
        ("conv 3x3", _convolution, _CONVOLUTIONS, both),
        ("attention", _attention, _ATTENTIONS, [Precision.FP16]),
        ("gemv", partial(_linear, 1), _GEMVS, [Precision.FP16, Precision.INT4_FP16]),
    ]
    for kind, build, problems, precisions in kinds:
        for sizes in problems:
            for precision in precisions:
                dtype = "float16" if precision.multiplies_halves else "float32"
                name = f"sweep {kind} {'x'.join(map(str, sizes))} {precision.value}"
                yield name, (partial(build, *sizes, dtype), precision)


# Sizes that fill a card, and sizes from real models that hardly do. They are swept, and are no cases.
PROBLEMS = dict(_large_problems())


def swept_kernels(names: Sequence[str], profile: DeviceInfo) -> dict[str, Subject]:
    """The distinct kernels of the cases that are kernel benchmarks or `PROBLEMS`, by signature."""
    found: dict[str, Subject] = {}
    for name in names:
        if name in PROBLEMS:
            build, precision = PROBLEMS[name]
            module = build()
        elif name in kernels.CASES:
            case, precision = kernels.CASES[name](), Precision.FP32
            module = import_model(case.model, {key: array.shape for key, array in case.feeds.items()}).module
        else:
            continue
        device = replace(profile, optional_mma_shapes=())
        if precision.multiplies_halves and profile.optional_mma_shapes:
            device = profile.with_tensor_cores(profile.optional_mma_shapes[0])
        for subject in subjects_of(module, device, precision):
            found.setdefault(subject.signature, subject)
    return found

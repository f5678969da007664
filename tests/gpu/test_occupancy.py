"""On a card of 84 cores, every product and attention of real models fills the card, or else is tiny."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from tvm import tirx

from benchmarks.networks import NETWORKS
from relax_passes.frontends.llm.architectures import architecture_of
from relax_passes.frontends.llm.module import DecoderOptions, decoder_module
from relax_passes.frontends.llm.weights import Weight
from relax_passes.ir.search import find_all
from relax_passes.passes.dead_code import keep_reachable
from targets.vulkan.compiler.importing import import_model
from targets.vulkan.compiler.kernels.family import dtype_of
from targets.vulkan.compiler.kernels.tir import fixed
from targets.vulkan.plan.request import Precision
from targets.vulkan.tools.tuning.subjects import subjects_of

pytestmark = pytest.mark.radv
CORES = 84
LLAMA = {
    "model_type": "llama",
    "hidden_size": 2048,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": 1,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
}
LLAMA_WEIGHTS = {
    "embed_tokens.weight": (128256, 2048),
    "rotary": (3000, 2, 32),
    **{
        f"{name}.weight": (2048,)
        for name in ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm")
    },
    **{f"layers.0.self_attn.{name}_proj.weight": (2048 if name in "qo" else 512, 2048) for name in "qkvo"},
    **{f"layers.0.mlp.{name}_proj.weight": (8192, 2048) for name in ("gate", "up")},
    "layers.0.mlp.down_proj.weight": (2048, 8192),
}


@cache
def module_of(name):
    if name != "llama":
        network = NETWORKS[name]()
        return import_model(network.path, network.shapes).module
    weights = {name: Weight(shape, np.dtype("float32"), None) for name, shape in LLAMA_WEIGHTS.items()}
    mod = decoder_module(architecture_of(LLAMA), weights, DecoderOptions(3000))
    mod = keep_reachable(mod, ["decode"]).clone()
    mod["main"] = mod["decode"].with_attr("global_symbol", "main")
    del mod["decode"]
    return mod


def workgroups(subject):
    """The workgroups of the GEMM dispatch. Winograd's comes after its input transform."""
    func, _ = subject.kernel.build(subject.configs[0])
    launches = [launch for launch in find_all(func.body, tirx.AttrStmt) if launch.attr_key == "thread_extent"]
    grids = []
    # Each dispatch's threads come before its grid.
    for launch in launches:
        if launch.node.thread_tag == "threadIdx.x":
            grids.append(1)
        else:
            grids[-1] *= fixed(launch.value)
    return grids[subject.kernel.anchor.family == "winograd"]


def is_tiny(kernel):
    weights = sum(
        math.prod(kernel.stored_shape(tensor)) * int(dtype_of(tensor).lstrip("uintfloa")) // 8
        for name, operator in kernel.group.maps.items()
        if operator.name == "unpack"
        for tensor in operator.inputs
    )
    return kernel.anchor.flops < 2 * 10**7 and weights < 10**6


@pytest.mark.parametrize(
    ("name", "precision", "products"),
    [
        *(("resnet50", precision, 54) for precision in ("fp32", "fp16")),
        *(("minilm", precision, 30) for precision in ("fp32", "fp16")),
        *(("llama", precision, 6) for precision in ("fp32", "fp16", "int8", "int4-fp16")),
    ],
)
def test_products_fill_the_card(radv, name, precision, products):
    subjects = subjects_of(module_of(name), replace(radv.info, cores=CORES), Precision(precision))
    families = ("matmul", "convolution", "winograd", "attention")
    subjects = [subject for subject in subjects if subject.kernel.anchor.family in families]
    assert len(subjects) == products
    counts = {
        s.signature: workgroups(s)
        for s in {s.signature: s for s in subjects}.values()
        if not is_tiny(s.kernel)
    }
    print(sorted(counts.values()))
    assert counts and min(counts.values()) >= CORES, counts

"""What compiling costs: CPU time, wall time and peak memory, each in a new process with an empty cache.

With `--beside`, another checkout's Python compiles the same files, for a comparison on one machine.
"""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnx
from huggingface_hub import hf_hub_download

from benchmarks.networks import cached, torch_module

_SAMPLE_SECONDS = 0.1
_MIB = 1 << 20
# The peak of one process comes from the kernel. Its workers' memory is sampled.
_PROGRAM = """
import json, resource, sys
from targets import vulkan
vulkan.compile(sys.argv[1], device=int(sys.argv[2]) if sys.argv[2].isdecimal() else sys.argv[2])
status = dict(line.split(":") for line in open("/proc/self/status"))
print(int(status["VmHWM"].split()[0]) * 1024)
"""


def _kokoro() -> Path:
    return Path(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))


def _piper(path: Path) -> None:
    """The voice with zeros in place of its two noise nodes."""
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    model = onnx.load(hf_hub_download("rhasspy/piper-voices", voice))
    nodes = []
    for node in model.graph.node:
        if node.op_type != "RandomNormalLike":
            nodes.append(node)
            continue
        shape = f"{node.output[0]}_shape"
        nodes.append(onnx.helper.make_node("Shape", node.input, [shape]))
        nodes.append(onnx.helper.make_node("ConstantOfShape", [shape], node.output))
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    onnx.save(model, path)


def _encoder(architecture: str, settings: dict[str, Any], path: Path) -> None:
    """A text encoder of the base size, with random weights, and a symbolic batch and length."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = getattr(transformers, f"{architecture}Config")(**settings)
    model = getattr(transformers, f"{architecture}Model")(config)
    module = torch_module(model, lambda ids, mask: model(ids, mask).last_hidden_state)
    ids, names = torch.ones(2, 24, dtype=torch.int64), ["input_ids", "attention_mask"]
    axes = {name: {0: "batch", 1: "length"} for name in names}
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # the exporter's own
        torch.onnx.export(
            module, (ids, ids + 0), path, opset_version=17, dynamo=False, input_names=names, dynamic_axes=axes
        )


def _identity(path: Path) -> None:
    """One operator and no weights, whose peak is the compiler's fixed size."""
    text = '<ir_version: 8, opset_import: ["": 17]> g(float[4] x) => (float[4] y) {y = Relu(x)}'
    onnx.save(onnx.parser.parse_model(text), path)


# DeBERTa-v3's disentangled attention, with relative positions in logarithmic buckets.
DEBERTA = {
    "vocab_size": 30522,
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "relative_attention": True,
    "position_buckets": 256,
    "norm_rel_ebd": "layer_norm",
    "share_att_key": True,
    "pos_att_type": "p2c|c2p",
    "position_biased_input": False,
}
MODELS: dict[str, Callable[[], Path]] = {
    "one_operator": partial(cached, "one_operator.onnx", _identity),
    "piper": partial(cached, "piper_without_noise.onnx", _piper),
    "kokoro": _kokoro,
    "bert": partial(cached, "dynamic_bert.onnx", partial(_encoder, "Bert", {})),
    "deberta": partial(cached, "dynamic_deberta.onnx", partial(_encoder, "DebertaV2", DEBERTA)),
}

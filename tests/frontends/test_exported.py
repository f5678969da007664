"""The passes fire on what PyTorch's exporters really write."""

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from tvm import relax

import relax_passes as rp
from benchmarks import networks
from relax_passes.frontends.onnx import import_onnx
from tests.frontends.graphs import assert_matches_onnx_runtime, normal, operators, prepared
from tests.passes.support import CPU, assert_close

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporters' own

TOKENS = {"input_ids": np.arange(3, 27)[None], "attention_mask": (np.arange(24) < 20).astype(np.int64)[None]}
SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
ARCHITECTURES = {
    "bert": (transformers.BertConfig, SMALL | {"vocab_size": 50}, TOKENS),
    "vit": (
        transformers.ViTConfig,
        SMALL | {"image_size": 16, "patch_size": 8},
        {"pixel_values": normal(1, 3, 16, 16)},
    ),
    "gpt2": (
        transformers.GPT2Config,
        {"n_embd": 32, "n_layer": 1, "n_head": 2, "vocab_size": 50, "n_positions": 32, "use_cache": False},
        TOKENS,
    ),
}


class HiddenState(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True))).last_hidden_state


def export(module, feeds, path, opset):
    """Opset 20 comes from the newer exporter."""
    inputs = tuple(map(torch.from_numpy, feeds.values()))
    options = {"input_names": list(feeds), "opset_version": opset, "dynamo": opset >= 20, "verbose": False}
    torch.onnx.export(module.eval(), inputs, path, **options)
    return path


def assert_all_is_fused(imported, layers):
    main = prepared(imported)[0]["main"]
    found = operators(main)
    assert found["nn.gelu"] + found["nn.gelu_tanh"] == layers
    assert found["nn.attention"] + found["nn.attention_bias"] == layers
    assert found["nn.layer_norm"] == 2 * layers + 1
    assert not {"erf", "tanh", "mean", "nn.softmax", "shape_of", "shape_to_tensor"} & set(found)

    from_inputs = set(main.params[: main.attrs["num_input"]])
    for binding in main.body.blocks[0].bindings:
        assert from_inputs & set(relax.analysis.free_vars(binding.value)), f"{binding.var} needs no input"
        from_inputs.add(binding.var)


@pytest.fixture(
    scope="module",
    params=[*((name, 13, "eager") for name in ARCHITECTURES), ("vit", 17, "sdpa"), ("gpt2", 20, "sdpa")],
    ids=lambda param: "-".join(map(str, param)),
)
def small_export(request, tmp_path_factory):
    name, opset, attention = request.param
    config_class, sizes, feeds = ARCHITECTURES[name]
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config_class(**sizes), attn_implementation=attention)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)  # the defaults are zeros and ones, which hide mistakes
    return export(
        HiddenState(model, list(feeds)), feeds, tmp_path_factory.mktemp(name) / "m.onnx", opset
    ), feeds


# Exporting takes most of the time, so both back ends are checked in the process that has the devices.
@pytest.mark.device
@pytest.mark.all_drivers
def test_transformers(small_export, our_backend):
    path, feeds = small_export
    imported = import_onnx(path)
    assert_all_is_fused(imported, layers=1)
    assert_matches_onnx_runtime(our_backend, path, imported, feeds)


@pytest.mark.device
@pytest.mark.all_drivers
@pytest.mark.parametrize("opset", [13, 20])
def test_a_3d_reflect_pad_is_split(opset, our_backend, tmp_path):
    feeds = {"x": normal(1, 2, 4, 5, 6)}
    path = export(torch.nn.ReflectionPad3d((1, 2, 3, 0, 2, 1)), feeds, tmp_path / "pad.onnx", opset)
    imported = import_onnx(path)
    assert operators(imported.module["main"]) == {"nn.pad": 1}
    assert operators(rp.optimize()(imported.module)["main"]) == {"nn.pad": 2}
    assert_matches_onnx_runtime(our_backend, path, imported, feeds, tolerance=0)


def test_published_minilm_is_fused():
    network = networks.minilm()
    assert_all_is_fused(import_onnx(network.path, network.shapes), layers=6)


@pytest.mark.slow
def test_published_minilm_at_any_length():
    feeds = [networks.minilm(tokens).feeds for tokens in (5, 16)]
    path = networks.minilm().path
    assert_matches_onnx_runtime(CPU, path, import_onnx(path), *feeds)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "feeds", "options"),
    [
        ("google/vit-base-patch16-224", {"pixel_values": normal(1, 3, 224, 224)}, {}),
        ("openai-community/gpt2", TOKENS, {"use_cache": False}),
    ],
    ids=["vit", "gpt2"],
)
def test_pretrained_transformers(name, feeds, options, tmp_path):
    model = transformers.AutoModel.from_pretrained(name, attn_implementation="eager", **options)
    path = export(HiddenState(model, list(feeds)), feeds, tmp_path / "model.onnx", 13)
    imported = import_onnx(path)
    assert_all_is_fused(imported, layers=12)
    assert_matches_onnx_runtime(CPU, path, imported, feeds, tolerance=1e-4)


@pytest.mark.slow
def test_the_benchmarks_resnet50_is_the_checkpoint_that_it_names():
    """Against the ResNet of `transformers`, which has other names for the parameters."""
    checkpoint = load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000)).eval()

    def checkpoint_name(name):
        *path, kind, field = name.split(".")
        part = {"convolution": "conv", "normalization": "bn"}.get(kind)
        if part is None:
            return f"fc.{field}"
        if path[1] == "embedder":
            return f"{part}1.{field}"
        inner = f"downsample.{int(part == 'bn')}" if path[6] == "shortcut" else f"{part}{int(path[7]) + 1}"
        return f"layer{int(path[3]) + 1}.{path[5]}.{inner}.{field}"

    model.load_state_dict({name: checkpoint[checkpoint_name(name)] for name in model.state_dict()})
    network = networks.resnet50()
    (logits,) = onnxruntime.InferenceSession(network.path).run(None, network.feeds)
    assert_close(logits, model(torch.from_numpy(network.feeds["input"])).logits.detach().numpy(), 1e-5)

"""What the importer makes of a program, and what it refuses."""

import contextlib
import importlib

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from tvm import relax

import relax_passes as rp
from relax_passes.frontends.torch import import_torch
from relax_passes.frontends.torch.converters import COMPLEX_CONVERTERS, CONVERTERS
from tests.frontends.graphs import operators
from tests.frontends.torch.programs import export, normal, trained


def imported(module, *inputs):
    return import_torch(torch.export.export(module, inputs))


def test_every_converter_names_an_operator():
    importlib.import_module("transformers.integrations.moe")  # which defines one of them
    for name in CONVERTERS | COMPLEX_CONVERTERS:
        library, packet, overload = name.split(".")
        assert str(getattr(getattr(getattr(torch.ops, library), packet), overload)) == name


def test_large_operators_arrive_whole():
    layers = [nn.ReflectionPad2d(1), nn.ZeroPad2d(1), nn.PReLU(4), nn.LayerNorm(8), nn.RMSNorm(8)]
    layers += [nn.GroupNorm(2, 4), nn.InstanceNorm2d(4), nn.GELU(), nn.GELU("tanh"), nn.SiLU()]
    found = operators(imported(trained(nn.Sequential(*layers)), normal(2, 4, 4, 4)).module["main"])
    del found["broadcast_to"]  # the ones and zeros of a norm without parameters
    names = "prelu layer_norm rms_norm group_norm instance_norm gelu gelu_tanh silu"
    assert found == {"nn.pad": 2} | {f"nn.{name}": 1 for name in names.split()}


def test_attention_arrives_whole():
    attend = F.scaled_dot_product_attention
    cases = {
        "causal": lambda q: attend(q, q[:, :2], q[:, :2], is_causal=True, enable_gqa=True),
        "masked": lambda q, mask: (attend(q, q, q, mask), attend(q, q, q, mask > 0, scale=2.0)),
    }
    found = operators(
        import_torch(export(cases, {"q": normal(1, 4, 3, 8), "mask": normal(3, 3)})).module["main"]
    )
    assert (found["nn.attention"], found["nn.attention_bias"], found["matmul"]) == (1, 2, 0)


@pytest.mark.parametrize("widths", [2, (1, 2, 3, 0, 2, 1)])
def test_a_3d_replication_pad_is_split(widths, our_backend):
    layer, x = nn.ReplicationPad3d(widths), normal(1, 2, 4, 5, 6)
    module = imported(layer, x).module
    assert operators(module["main"]) == {"nn.pad": 1}
    assert operators(rp.optimize()(module)["main"]) == {"nn.pad": 2}
    if not isinstance(widths, int):
        np.testing.assert_array_equal(our_backend.load(module)("main", [x.numpy()]), layer(x))


class Signature(nn.Module):
    def __init__(self):
        super().__init__()
        self.large, self.small, self.unused = (nn.Parameter(normal(n)) for n in (20, 1, 30))

    def forward(self, image, pair, *, factor):
        image.mul_(factor)
        return {"scores": image * self.large + self.small, "nothing": None, "more": [pair[0], pair[1] + 1]}


def test_names_weights_and_changed_inputs():
    module = Signature()
    result = import_torch(torch.export.export(module, (normal(20), (normal(2), normal(3))), {"factor": 2}))
    assert result.input_names == ["image", "pair_0", "pair_1"]
    assert result.output_names == ["scores", "more_0", "more_1", "image_updated"]
    module.large.data.zero_()
    (weight,) = result.weights
    np.testing.assert_array_equal(weight, normal(20))


def test_all_unsupported_operators_are_named_at_once():
    cases = {
        "a": lambda x: torch.linalg.qr(x),
        "b": lambda x: torch.poisson(x),
        "c": lambda x: torch.lgamma(x),
    }
    with pytest.raises(rp.Error) as raised:
        import_torch(export(cases, {"x": normal(4, 4)}))
    for part in (
        "aten.linalg_qr.default (node 'linalg_qr')",
        "poisson",
        "lgamma",
        "random numbers in as inputs",
    ):
        assert part in str(raised.value)


def test_a_model_in_training_mode_gets_a_warning():
    with pytest.warns(UserWarning, match=r"training mode, and 'dropout' will run so.*model\.eval\(\)"):
        imported(nn.Dropout(), normal(4, 3))
    with pytest.warns(UserWarning, match="'batch_norm' will run so"), contextlib.suppress(rp.Error):
        imported(nn.BatchNorm1d(3), normal(4, 3))


@pytest.mark.parametrize("wrong", [lambda x: relax.op.astype(x, "int32"), lambda x: relax.op.permute_dims(x)])
def test_a_result_of_another_type_than_pytorchs_is_an_error(wrong, monkeypatch, internal_errors):
    monkeypatch.setitem(CONVERTERS, "aten.relu.default", lambda _node, x: wrong(x))
    with pytest.raises(rp.Error, match=r"node 'relu'.*where PyTorch has float32\[2, 3\]"):
        imported(nn.ReLU(), normal(2, 3))
    assert internal_errors
    internal_errors.clear()


def test_what_is_no_program_is_refused(tmp_path):
    (tmp_path / "junk.pt2").write_bytes(b"\xff" * 99)
    torch.save({}, tmp_path / "state.pt2")
    for source, message in [
        (nn.ReLU(), "Pass torch.export.export"),
        (tmp_path / "missing.pt2", "Check the path"),
        (tmp_path / "junk.pt2", "torch.export.save"),
        (tmp_path / "state.pt2", "torch.export.save"),
    ]:
        with pytest.raises(rp.Error, match=message):
            import_torch(source)

"""The kit's comparison with peers, with fakes. The real ones run in a slow test of test_kit.py."""

import json
import math
import time
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from benchmarks import convnets
from benchmarks.cases import normal
from benchmarks.kit import peer_export, torch_export
from benchmarks.kit.comparison import Contest, match_device
from benchmarks.kit.peer import Installation
from benchmarks.kit.standings import format_standings
from benchmarks.kit.torch_runner import Torch
from benchmarks.peers.workload import Workload
from targets.vulkan.support.measure import relative_error
from tests.benchmarks.fake_peer import FakePeer

FEEDS = {"x": np.float32([1, 2])}


def timed(ms):
    return {"status": "passed", "median_ms": ms, "min_ms": ms, "max_ms": ms, "runs": 1}


def compare(folder, peers, factors, deadline=math.inf):
    """Our model is far slower than a fake peer. Only its fastest right variant can be opened."""
    np.save(folder / "expected.npy", -FEEDS["x"])
    entries = {
        name: {"graph": {"factors": factors.get(name, [])}, "expected": "expected.npy"} for name in peers
    }
    ours = {"slow": timed(2.0), "fast": timed(1.0), "wrong": {"status": "wrong"}}
    models = {"fast": lambda: SimpleNamespace(run=lambda feeds: time.sleep(0.05))}
    contest = Contest(folder, peers, "our card", 2, deadline)
    found = contest.probe(set(peers) - {"unwanted"})
    standing = contest.compare(
        {"variants": {"fp32": list(ours)}, "peers": entries}, "fp32", FEEDS, ours, models
    )
    device = {"name": "our card", "device_class": "desktop"}
    return standing, format_standings(
        {"device": device, "peers": found, "comparisons": {"m": {"fp32": standing}}}
    )


def test_only_a_right_answer_from_our_card_is_compared(tmp_path):
    peers = {
        "right": FakePeer(),
        "wrong": FakePeer(),
        "crashes": FakePeer(),
        "cpu": FakePeer(on_cpu=True),
        "elsewhere": FakePeer(devices=("another card",)),
        "absent": FakePeer(devices=()),
    }
    standing, text = compare(tmp_path, peers, {"wrong": [-1, 1], "crashes": [-1, -1, 0]})
    ours, results = standing["ours"], standing["peers"]
    statuses = [result["status"] for result in results.values()]
    assert statuses == ["passed", "wrong", "failed", "passed", "other device", "absent"]
    assert ours["variant"] == "fast" and ours["median_ms"] >= 50 and ours["runs"] == 2
    assert [name for name, result in results.items() if "median_ms" in result] == ["right", "cpu"]
    assert [name for name, result in results.items() if "ratio" in result] == ["right"]
    assert results["right"]["ratio"] == results["right"]["median_ms"] / ours["median_ms"]
    for words in ("WE LOSE", "status 3", "no driver", "it has another card", "0 won, 1 lost, 5 not compared"):
        assert words in text
    assert "software driver" not in text


def test_a_peer_that_does_not_start_has_its_reason(tmp_path):
    standing, text = compare(tmp_path, {"late": FakePeer(), "unwanted": FakePeer()}, {}, deadline=0)
    assert standing["ours"] == timed(1.0) | {"variant": "fast"}
    assert "late: out of time" in text and "unwanted: absent; --peers leaves it out" in text


def test_what_the_times_cannot_show_is_said():
    assert "first of 2 cards" in match_device(Installation("1.0", ["card", "card"]), "card")["message"]
    device = {"name": "llvmpipe (LLVM 15.0.6, 256 bits)", "device_class": "mobile"}
    assert "software driver" in format_standings({"device": device, "peers": {}, "comparisons": {}})


def test_a_peer_that_cannot_be_converted_is_absent(tmp_path):
    def export():
        raise RuntimeError("unknown operator")

    assert "unknown operator" in peer_export._write_peer(tmp_path, "m", export, ())["absent"]
    assert (
        "without not_a_package"
        in peer_export._write_peer(tmp_path, "m", export, ("not_a_package",))["absent"]
    )


def test_pytorch_runs_a_convnet_from_its_recipes(tmp_path):
    layers = convnets._Graph()
    x = layers.conv("input", layers.seeded(8, 3, 3, 3), stride=8)
    x = layers.node("BatchNormalization", x, *(layers.around(value, 8) for value in (1, 0, 0, 1)))
    x = layers.node("Clip", x, layers.constant(0), layers.constant(1))
    x = layers.node("Add", x, layers.node("MaxPool", x, kernel_shape=[3, 3], strides=[1, 1], pads=[1] * 4))
    model = layers.classify(x, layers.seeded(1000, 8), layers.around(0, 1000))
    onnx.save(model, tmp_path / "model.onnx")
    feeds = normal({"input": (1, 3, 224, 224)})
    workload = Workload("small", tmp_path / "model.onnx", feeds)
    graph, (expected,) = torch_export.export(workload, feeds)
    graph = json.loads(json.dumps(graph))
    for precision, tolerance in (("fp32", 1e-5), ("fp16", 1e-2)):
        (answer,) = Torch(on_cpu=True).load(graph, feeds, 0, precision)()
        assert relative_error(answer, expected) < tolerance

    # The PyTorch form ignores this attribute, so it now computes something else.
    model.graph.node[-1].attribute.append(onnx.helper.make_attribute("alpha", 2.0))
    onnx.save(model, workload.path)
    with pytest.raises(RuntimeError, match="is not the ONNX model"):
        torch_export.export(workload, feeds)

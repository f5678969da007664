"""The peer benchmark's bookkeeping, with stand-in engines; the real ones need the extra `bench`."""

import os
import time

import numpy as np
import onnx
import onnx.parser

from benchmarks.peers.contest import compare
from benchmarks.peers.workload import Engine, Workload


def convert(workload, folder):
    np.save(folder / "answer.npy", -workload.feeds["x"])


def hang(workload, folder):
    time.sleep(600)


def load(feeds, folder):
    return lambda: [np.load(folder / "answer.npy")]


def load_wrong_the_second_time(feeds, folder):
    answers = iter([-feeds["x"], feeds["x"]])
    return lambda: [next(answers)]


def load_and_die(feeds, folder):
    print("out of luck", flush=True)
    os._exit(3)


def run(tmp_path, engines, timeout=60):
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    workload = Workload("negate", tmp_path / "m.onnx", {"x": np.float32([1, 2])})
    return compare(workload, engines, 2, timeout, lambda stage: None)


def test_only_right_answers_are_timed_and_each_failure_has_its_reason(tmp_path):
    engines = {
        "right": Engine(convert, load),
        "wrong": Engine(convert, load_wrong_the_second_time),
        "safer": Engine(convert, load_wrong_the_second_time, safer=Engine(convert, load, settings="slow")),
        "dies": Engine(convert, load_and_die),
        "absent": Engine(convert, load, ("not-a-package",)),
    }
    results = run(tmp_path, engines)
    assert results["right"]["error"] == 0 and results["right"]["median_ms"] > 0
    assert results["wrong"] == {"failure": "wrong answer: the error against ONNX Runtime is 2.0e+00"}
    assert (results["safer"]["error"], results["safer"]["settings"]) == (0, "slow")
    assert results["dies"] == {"failure": "the process ended with status 3 (last output: out of luck)"}
    assert "not-a-package is not installed" in results["absent"]["failure"]


def test_a_hang_is_a_failure(tmp_path):
    assert run(tmp_path, {"slow": Engine(hang, load)}, timeout=1) == {
        "slow": {"failure": "no answer within 1 s"}
    }


def test_a_peers_conversion_is_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    first, second = (run(tmp_path, {"peer": Engine(convert, load, ("numpy",))})["peer"] for _ in range(2))
    assert first["compile_s"] == second["compile_s"]

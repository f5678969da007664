import json
import sys
from functools import partial

import pytest

from benchmarks import harness, kernels

pytestmark = [pytest.mark.device, pytest.mark.one_driver]


@pytest.fixture
def results(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["kernels", "small", "--json", str(tmp_path / "results.json")])
    return lambda: json.loads((tmp_path / "results.json").read_text())["results"]


CASES = {"small matmul": partial(kernels.matmul, 8, 12, 16), "left out": None}


def test_both_contenders_are_checked_and_timed(results, capsys):
    harness.main(CASES, "", runs=2)
    assert "small matmul" in capsys.readouterr().out
    (entry,) = results().values()
    assert entry["flops"] == 2 * 8 * 12 * 16
    for contender in ("relax-vulkan", "dlight"):
        assert entry[contender]["runs"] == 2 and entry[contender]["error"] < 1e-5


def test_a_wrong_answer_gets_no_time(results, monkeypatch):
    reference = harness.run_reference
    monkeypatch.setattr(harness, "run_reference", lambda *args: {"y": 2 * reference(*args)["y"]})
    with pytest.raises(SystemExit, match="1"):
        harness.main(CASES, "", runs=2)
    assert list(results()["small matmul"]["relax-vulkan"]) == ["failure"]

import json
from pathlib import Path

import pytest

from tests.vulkan.tools.cli.support import assert_refused, report

ABOUT = {"version": 1, "model": "m", "device": "d", "driver": "v"}


@pytest.fixture
def compare(command):
    def write(name, median_ms, **seconds):
        kernels = [{"name": name, "operators": ["[red]op"], "seconds": s} for name, s in seconds.items()]
        timings = {"timings": {"ours": {"median_ms": median_ms}}}
        Path(name).write_text(json.dumps(ABOUT | timings | ({"kernels": kernels} if kernels else {})))

    write("a.json", 8, same=0.001, slower=0.002, gone=0.003)
    write("b.json", 16, same=0.001, slower=0.008, new=0.001)
    write("old.json", 4)
    Path("newer.json").write_text('{"version": 99}')
    Path("check.json").write_text(json.dumps(ABOUT))
    return command


def test_the_kernels_that_changed_most_come_first(compare):
    lines = compare("bench --compare a.json b.json")[1].splitlines()
    assert [" ".join(line.split()) for line in lines[4:]] == [
        "whole run, ours 8.000 16.000 2.00",
        "all kernels 6.000 10.000 1.67",
        "slower [red]op 2.000 8.000 4.00",
        "gone [red]op 3.000 - -",
        "new [red]op - 1.000 -",
        "same [red]op 1.000 1.000 1.00",
    ]


def test_a_report_without_kernels_gives_its_total(compare):
    assert report(compare, "bench --compare old.json a.json")["totals"][0]["ratio"] == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--compare a.json missing.json", "Cannot read missing.json"),
        ("--compare junk.npy a.json", "junk.npy is not a report"),
        ("--compare a.json check.json", "check.json is not a report"),
        ("--compare a.json newer.json", "Upgrade"),
        ("model.onnx --compare a.json b.json", "either a MODEL"),
        ("", "either a MODEL"),
    ],
)
def test_refusals(compare, line, message):
    assert_refused(compare(f"bench {line}"), message)

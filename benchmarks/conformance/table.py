"""Writes docs/operators.md."""

import collections
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from benchmarks.conformance.cases import operator_of
from benchmarks.conformance.sweep import Verdict
from relax_passes.frontends.onnx.converters import CONVERTERS

_LEFT_TO_THE_HOST = {
    "ImageDecoder": "parsing image files is serial work for the host, so decode before the call",
    "TfIdfVectorizer": "it prepares text by hash lookups, which is work for the host before the call",
}


def operator_table(cases: Sequence[Any], verdicts: Mapping[str, Verdict], device: str) -> str:
    by_operator = collections.defaultdict(list)
    for case in cases:
        by_operator[operator_of(case)].append(verdicts[case.name])
    counts = collections.Counter(verdicts[case.name][0] for case in cases)
    microsoft = sorted(name.rpartition(".")[2] for name in CONVERTERS if name.startswith("com.microsoft."))
    paragraphs = [
        "`make conformance` writes this page. [Importing ONNX](onnx.md) says how the cases are chosen.",
        f"Of {len(cases)} node tests of `onnx` {onnx.__version__}, run on {device}, "
        f"**{counts['passed']} pass** ({counts['passed'] / len(cases):.1%}), "
        f"{counts['refused']} are refused, {counts['disputed']} are disputed, "
        f"{counts['wrong']} give a wrong answer and {counts['crashed']} crash.",
        f"These are imported from `com.microsoft`, which has no node tests: {', '.join(microsoft)}.",
    ]
    rows = [
        f"| {name} | {sum(status == 'passed' for status, _ in own)} of {len(own)} | {_causes(name, own)} |"
        for name, own in sorted(by_operator.items())
    ]
    table = "\n".join(["| operator | passed | the others |", "|---|---|---|", *rows])
    return "\n\n".join(["# ONNX operators", *(textwrap.fill(text, 110) for text in paragraphs), table]) + "\n"


def _causes(operator: str, verdicts: Sequence[Verdict]) -> str:
    def cause(status: str, reason: str) -> str:
        if status == "disputed":
            return f"{status}: {reason}"
        if status != "refused":
            return status
        if reason.startswith("unsupported ONNX operators"):
            return f"refused: {_LEFT_TO_THE_HOST.get(operator, 'the operator is not supported')}"
        return "refused: " + re.split(r"; |\. ", re.sub(r"cannot import node .*?\): ", "", reason))[0]

    return "; ".join(sorted({cause(*verdict) for verdict in verdicts if verdict[0] != "passed"}))

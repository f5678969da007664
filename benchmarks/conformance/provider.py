"""Runs each node test that ONNX Runtime's CPU passes on the provider. It exits with 1 if one then fails."""

import argparse
import collections
import functools
import math
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from benchmarks.conformance.sweep import Verdict, read_verdicts, sweep
from targets.vulkan import onnxruntime_provider
from targets.vulkan.onnxruntime_provider.report import Report

_NOT_ON_CPU = "not passed by the CPU"
_SOUND = {"on Vulkan", "split", "on the CPU", _NOT_ON_CPU}


def node_cases() -> list[Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # making the cases overflows on purpose
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def verdict(case: Any) -> Verdict:
    """Where the case ran, or else "wrong" or "crashed", and why it did not pass wholly on Vulkan."""
    try:
        _check(case, onnxruntime.InferenceSession)
    except Exception as error:
        return _NOT_ON_CPU, f"{type(error).__name__}: {error}"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the report is read instead
            session = _check(
                case, functools.partial(onnxruntime_provider.InferenceSession, min_partition_work=0)
            )
    except AssertionError as error:
        return "wrong", " ".join(str(error).split())
    except Exception as error:
        return "crashed", f"{type(error).__name__}: {error}"
    report = Report.from_metadata(session.get_modelmeta().custom_metadata_map)
    assert report
    place = "on the CPU" if not report.partitions else "split" if report.cpu_nodes else "on Vulkan"
    return place, " ".join(report.reasons())


def _check(case: Any, make_session: Callable[..., Any]) -> Any:
    """The session, after ONNX's own comparison of its answers."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = make_session(case.model.SerializeToString(), options)
    for inputs, expected in case.data_sets:
        feeds = {
            value.name: _plain(given) for value, given in zip(case.model.graph.input, inputs, strict=False)
        }
        Runner.assert_similar_outputs(
            list(map(_plain, expected)), session.run(None, feeds), case.rtol, case.atol
        )
    return session


def _plain(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.conformance.provider", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the cases whose names match it")
    parser.add_argument("--results", type=Path, default=Path("build/provider.jsonl"), help="goes on from it")
    parser.add_argument("--again", choices=("failed", "all"), help="rerun cases that already have a result")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after this time")
    args = parser.parse_args()

    cases = [case for case in node_cases() if re.search(args.pattern, case.name)]
    known = {} if args.again == "all" else read_verdicts(args.results)
    done = {name for name, (status, _) in known.items() if not args.again or status in _SOUND}
    jobs = {case.name: functools.partial(verdict, case) for case in cases if case.name not in done}
    sweep(jobs, args.results, args.seconds)

    verdicts = read_verdicts(args.results)
    own = {case.name: verdicts.get(case.name, ("not run", "")) for case in cases}
    for name, (status, reason) in own.items():
        if status in ("wrong", "crashed"):
            print(f"{name}: {status}: {reason[:300]}")
    counts = collections.Counter(status for status, _ in own.values())
    print(
        f"Of {len(cases)} cases: {', '.join(f'{count} {status}' for status, count in counts.most_common())}."
    )
    return int(not set(counts) <= _SOUND)


if __name__ == "__main__":
    sys.exit(main())

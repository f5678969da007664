"""Runs the node tests. It exits with 1 on a wrong answer, a crash, or fewer than 90% passed."""

import argparse
import collections
import functools
import math
import re
import sys
from pathlib import Path

from benchmarks.conformance.cases import counted_cases, verdict
from benchmarks.conformance.sweep import read_verdicts, sweep
from benchmarks.conformance.table import operator_table
from targets import vulkan

_MIN_SHARE = 0.9


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the cases whose names match it")
    parser.add_argument(
        "--results", type=Path, default=Path("build/conformance.jsonl"), help="goes on from it"
    )
    parser.add_argument("--again", choices=("failed", "all"), help="rerun cases that already have a result")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after this time")
    parser.add_argument("--table", type=Path, help="write the operator table here, once every case has run")
    args = parser.parse_args()

    everything, known = counted_cases(), read_verdicts(args.results)
    cases = [case for case in everything if re.search(args.pattern, case.name)]
    done = {
        name
        for name, (status, _) in known.items()
        if not args.again or (args.again, status) == ("failed", "passed")
    }
    sweep(
        {c.name: functools.partial(verdict, c) for c in cases if c.name not in done},
        args.results,
        args.seconds,
    )

    verdicts = read_verdicts(args.results)
    own = {case.name: verdicts.get(case.name, ("not run", "")) for case in cases}
    for name, (status, reason) in own.items():
        if reason:
            print(f"{name}: {status}: {reason[:300]}")
    counts = collections.Counter(status for status, _ in own.values())
    print(
        f"Of {len(cases)} cases: {', '.join(f'{count} {status}' for status, count in counts.most_common())}."
    )
    if args.table and all(case.name in verdicts for case in everything):
        device = vulkan.devices()[0]
        args.table.write_text(operator_table(everything, verdicts, f"{device.name} ({device.driver})"))
    is_sound = set(counts) <= {"passed", "refused", "disputed"}
    return int(not is_sound or counts["passed"] < _MIN_SHARE * len(cases))


if __name__ == "__main__":
    sys.exit(main())

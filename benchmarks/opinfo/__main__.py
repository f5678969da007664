"""Runs a seeded sample of the operators. It exits with 1 on a wrong answer, an internal error or a crash."""

import argparse
import collections
import functools
import gc
import math
import random
import sys
import warnings
from pathlib import Path

import torch

from benchmarks.command import choose, count
from benchmarks.conformance.sweep import read_verdicts, sweep
from benchmarks.opinfo.cases import counted_operators, samples
from benchmarks.opinfo.verdict import verdict
from targets import vulkan

_SOUND = {"passed", "refused", "not exportable"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the operators whose names hold one of them")
    parser.add_argument("--count", type=count, help="take so many operators, and not all")
    parser.add_argument("--seed", type=int, default=1, help="chooses the operators and their inputs")
    parser.add_argument("--results", type=Path, help="goes on from it; build/opinfo-SEED.jsonl by default")
    parser.add_argument("--again", choices=("failed", "all"), help="rerun operators that have a result")
    args = parser.parse_args()
    results = args.results or Path(f"build/opinfo-{args.seed}.jsonl")
    warnings.simplefilter("ignore")  # the samples use much that is deprecated
    torch.set_num_threads(1)  # a forked process cannot use its parent's threads

    operators = counted_operators()
    gc.freeze()  # the database's objects would otherwise be scanned again and again
    names = sorted(choose(parser, operators, args.words))
    random.Random(args.seed).shuffle(names)
    names = names[: args.count]
    kept = {None: None, "failed": _SOUND, "all": set()}[args.again]
    done = {name for name, (status, _) in read_verdicts(results).items() if kept is None or status in kept}

    def job(name: str) -> tuple[str, str]:
        return verdict(samples(operators[name], args.seed))

    sweep({name: functools.partial(job, name) for name in names if name not in done}, results, math.inf)

    verdicts = read_verdicts(results)
    for name in sorted(names):
        if verdicts[name][1]:
            print(f"{name}: {verdicts[name][0]}: {verdicts[name][1][:300]}")
    counts = collections.Counter(verdicts[name][0] for name in names)
    device = vulkan.devices()[0]
    print(
        f"Of {len(names)} operators out of {len(operators)}, on {device.name} ({device.driver}): "
        f"{', '.join(f'{number} {status}' for status, number in counts.most_common())}."
    )
    return int(not set(counts) <= _SOUND)


if __name__ == "__main__":
    sys.exit(main())

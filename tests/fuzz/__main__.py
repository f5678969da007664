"""Runs seeded random programs. It exits with 1 on a wrong answer, a crash, a hang or an internal error."""

import argparse
import collections
import functools
import math
import multiprocessing
import os
import resource
import sys
import warnings
from pathlib import Path

import torch

from benchmarks.conformance.sweep import read_verdicts, sweep
from tests.fuzz.trial import SOUND, program_of, settings, verdict

_MAX_BYTES = 8 << 30
# Refusals must not be the way to a clean run.
_MIN_PASSED_SHARE = 0.8


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count(), 8))
    parser.add_argument("--results", type=Path, default=Path("build/fuzz.jsonl"))
    parser.add_argument("--resume", action="store_true", help="keep the verdicts that are sound")
    parser.add_argument("--show", type=int, nargs="+", metavar="SEED", help="print these, and run them here")
    args = parser.parse_args()
    os.environ |= {"RELAX_VULKAN_POISON": "1", "RELAX_VULKAN_CACHE": "off"}
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_BYTES, _MAX_BYTES))
    if args.show:
        for seed in args.show:
            print(f"seed {seed}", *settings(seed), f"\n{program_of(seed).text}\n", *verdict(seed), flush=True)
        return 0

    seeds = list(map(str, range(args.first, args.first + args.count)))
    if not args.resume:
        args.results.unlink(missing_ok=True)
    done = {seed for seed, (status, _) in read_verdicts(args.results).items() if status in SOUND}
    _run([seed for seed in seeds if seed not in done], args.jobs, args.results)
    known = read_verdicts(args.results)
    verdicts = {seed: known.get(seed, ("not run", "")) for seed in seeds}
    for seed, (status, reason) in verdicts.items():
        if status != "passed":
            print(f"{seed}: {status}: {reason[:300]}")
    counts = collections.Counter(status for status, _ in verdicts.values())
    print(f"Of {len(seeds)} programs: {', '.join(f'{n} {status}' for status, n in counts.most_common())}.")
    return int(not set(counts) <= set(SOUND) or counts["passed"] < _MIN_PASSED_SHARE * len(seeds))


def _run(seeds, jobs, results):
    workers = []
    for job in range(jobs):
        # Seeds go in pairs, since the odd ones are PyTorch's and take longer.
        own = {
            seed: functools.partial(verdict, int(seed))
            for i, seed in enumerate(seeds)
            if i // 2 % jobs == job
        }
        workers.append(
            multiprocessing.get_context("fork").Process(target=sweep, args=(own, results, math.inf))
        )
        workers[-1].start()
    for worker in workers:
        worker.join()


if __name__ == "__main__":
    sys.exit(main())

"""Whole pretrained networks at batch 1, ours in every precision beside the dlight baseline."""

from collections.abc import Callable
from functools import partial

from benchmarks import command, harness
from benchmarks.cases import Case
from benchmarks.networks import NETWORKS
from targets.vulkan.plan.request import Precision


def _case(name: str) -> Case:
    network = NETWORKS[name]()
    return Case(network.path, network.feeds)


CASES: dict[str, Callable[[], Case]] = {name: partial(_case, name) for name in NETWORKS}

if __name__ == "__main__":
    narrow = [Precision.FP16, Precision.INT8, Precision.INT4]
    command.run(partial(harness.main, CASES, __doc__, runs=7, narrow=narrow))

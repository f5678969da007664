"""Jobs in forked workers: the same results and errors as in one process, whatever befalls a worker."""

import mmap
import multiprocessing
import os
import signal
import sys
import time
from functools import partial

import pytest

from targets.vulkan.compiler.planning import workers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has workers")
PARENT = os.getpid()


@pytest.fixture(autouse=True)
def three_processes(monkeypatch):
    monkeypatch.setattr(workers, "_process_count", lambda jobs: 3)
    yield
    assert not multiprocessing.active_children()


def run(in_worker, count=12):
    """Each job gives its position and its process. The parent waits until a worker has begun one."""
    begun = mmap.mmap(-1, 1)

    def job(position):
        if os.getpid() == PARENT:
            while not begun[0]:
                time.sleep(0.01)
        else:
            begun[0] = 1
            in_worker()
        return f"{position} {os.getpid()} {'x' * 100_000}".encode()

    results = workers.run_jobs([partial(job, position) for position in range(count)], lambda _: None)
    assert [int(result.split()[0]) for result in results] == list(range(count))
    return {int(result.split()[1]) for result in results}


def test_results_come_back_in_order():
    assert run(lambda: None) - {PARENT}


@pytest.mark.parametrize("mishap", [lambda: 1 / 0, lambda: signal.raise_signal(signal.SIGKILL)])
def test_a_job_that_a_worker_loses_is_run_again(mishap):
    assert run(mishap) == {PARENT}


def test_a_stuck_worker_is_ended(monkeypatch):
    monkeypatch.setattr(workers, "_PATIENCE_SECONDS", 0.1)
    assert run(lambda: time.sleep(600)) == {PARENT}


def test_an_error_keeps_its_type_and_message():
    jobs = [partial(bytes.fromhex, "zz" if position == 7 else "00") for position in range(12)]
    with pytest.raises(ValueError, match="non-hexadecimal"):
        workers.run_jobs(jobs, lambda _: None)

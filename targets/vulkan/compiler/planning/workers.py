"""Shares jobs between this process and forks of it.

TVM's IR cannot be serialized, so a worker must inherit it. A fork also needs no import, and no `__main__`
guard in the user's script. Workers never touch Vulkan.
"""

from __future__ import annotations

import gc
import mmap
import multiprocessing
import os
import struct
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.process import BaseProcess
from typing import BinaryIO

Job = Callable[[], bytes]

# A fork must have this many jobs to win back its start.
_JOBS_PER_PROCESS = 12
_MAX_PROCESSES = 16
# A fork inherits the locks that other threads held, so it may never finish.
_PATIENCE_SECONDS = 60
# Before each result: the job's position, and the result's length.
_HEADER = struct.Struct("QQ")


def run_jobs(jobs: Sequence[Job], progress: Callable[[int], None]) -> list[bytes]:
    """The result of each job. Jobs start in order, and `progress` hears how many have.

    A job that a worker does not finish is run here, so an error is raised as it would be without workers.
    """
    if (processes := _process_count(len(jobs))) < 2:
        return [_reported(job, position, progress) for position, job in enumerate(jobs)]
    with ExitStack() as stack:
        # Nothing locks these flags. In a race two processes run one job, which is harmless.
        taken = stack.enter_context(mmap.mmap(-1, len(jobs)))
        workers = []
        # A system that refuses more processes leaves the jobs to those that it has.
        with suppress(OSError):
            for _ in range(processes - 1):
                file = stack.enter_context(open(os.memfd_create("results"), "w+b"))  # noqa: SIM115
                workers.append((_start(jobs, taken, file, stack), file))
        results = {position: _reported(jobs[position], position, progress) for position in _take(taken)}
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for worker, file in workers:
            worker.join(max(0, deadline - time.monotonic()))
            _stop(worker)
            results.update(_read_results(file))
    return [results[position] if position in results else job() for position, job in enumerate(jobs)]


def _process_count(jobs: int) -> int:
    # Other systems cannot fork safely, and Python lets no daemon have children.
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 1
    return min(len(os.sched_getaffinity(0)), jobs // _JOBS_PER_PROCESS, _MAX_PROCESSES)


def _reported(job: Job, position: int, progress: Callable[[int], None]) -> bytes:
    progress(position)
    return job()


def _take(taken: mmap.mmap) -> Iterator[int]:
    for position in range(len(taken)):
        if not taken[position]:
            taken[position] = 1
            yield position


def _start(jobs: Sequence[Job], taken: mmap.mmap, file: BinaryIO, stack: ExitStack) -> BaseProcess:
    arguments = (jobs, taken, file, os.getpid())
    worker = multiprocessing.get_context("fork").Process(target=_work, args=arguments)
    with warnings.catch_warnings():
        # Python warns of the inherited locks, for which `run_jobs` has its deadline.
        warnings.simplefilter("ignore", DeprecationWarning)
        worker.start()
    stack.callback(_stop, worker)
    return worker


def _stop(worker: BaseProcess) -> None:
    worker.kill()
    worker.join()


def _work(jobs: Sequence[Job], taken: mmap.mmap, file: BinaryIO, parent: int) -> None:
    # The parent's garbage may own Vulkan objects, which a fork must not destroy.
    gc.freeze()
    try:
        for position in _take(taken):
            if os.getppid() != parent:
                return
            result = jobs[position]()
            file.write(_HEADER.pack(position, len(result)) + result)
            file.flush()
    finally:
        # Nothing that the parent registered runs here, and the parent reports any error.
        os._exit(0)


def _read_results(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """The whole results in a worker's file. The last may be cut short."""
    file.seek(0)
    while len(header := file.read(_HEADER.size)) == _HEADER.size:
        position, length = _HEADER.unpack(header)
        if len(result := file.read(length)) == length:
            yield position, result

"""An engine in a process of its own, so that its crash or hang is a result and its memory is its own."""

import multiprocessing
import os
import re
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

_GRACE_SECONDS = 2


class Failure(Exception):
    """Why an engine has no figures."""


class Process:
    """Calls `start(*arguments)` in a new process. If that gives a function, `call` then calls it there."""

    def __init__(self, timeout: float, start: Callable[..., Any], *arguments: Any) -> None:
        self._timeout = timeout
        self._log = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115 (it lives until `close`)
        context = multiprocessing.get_context("spawn")
        self._pipe, other_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(other_end, self._log.name, start, arguments))
        self._process.start()
        other_end.close()
        try:
            self.start_seconds, _, self.peak_bytes = self._receive()
        except BaseException:
            self.close()
            raise

    def call(self, wants_result: bool = False) -> tuple[float, Any]:
        """The seconds that the call took inside the process, and its result if wanted."""
        with suppress(OSError):  # `_receive` says how the process ended
            self._pipe.send(wants_result)
        seconds, result, self.peak_bytes = self._receive()
        return seconds, result

    def seconds(self) -> float:
        """The seconds that one more call takes inside the process."""
        return self.call()[0]

    def close(self) -> None:
        self._pipe.close()
        self._process.join(_GRACE_SECONDS)
        # The whole group, because a converter may have started a compiler.
        assert self._process.pid
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        self._log.close()

    def _receive(self) -> tuple[float, Any, int | None]:
        if not self._pipe.poll(self._timeout):
            raise Failure(f"no answer within {self._timeout:g} s")
        try:
            reply = self._pipe.recv()
        except (EOFError, ConnectionResetError):
            self._process.join()
            reply = f"the process ended with status {self._process.exitcode}"
        if isinstance(reply, str):
            lines = Path(self._log.name).read_text(errors="replace").strip().splitlines()
            raise Failure(f"{reply} (last output: {lines[-1].strip()[:200]})" if lines else reply)
        return reply


def _serve(pipe: Connection, log: str, start: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    os.setsid()
    descriptor = os.open(log, os.O_WRONLY)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)

    def answer(function: Callable[[], Any], wants_result: bool) -> Any:
        began = time.perf_counter()
        result = function()
        pipe.send((time.perf_counter() - began, result if wants_result else None, _peak_bytes()))
        return result

    try:
        function = answer(lambda: start(*arguments), False)
        while True:
            answer(function, pipe.recv())
    except EOFError:
        return
    except Exception as error:  # each engine has its own
        pipe.send(f"{type(error).__name__}: {' '.join(str(error).split())[:300]}")


def _peak_bytes() -> int | None:
    """Linux only. `getrusage` would count the memory of the parent too."""
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return 1024 * int(found[1]) if found else None

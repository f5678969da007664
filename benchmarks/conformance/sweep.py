"""Runs cases in a child process, so that a crash or a hang costs one case, and keeps each verdict at once."""

import json
import multiprocessing
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from pathlib import Path

Verdict = tuple[str, str]
_VERSION = 1
_PATIENCE_SECONDS = 120


def read_verdicts(path: Path) -> dict[str, Verdict]:
    """The last recorded verdict for each case."""
    rows = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
    return {row["name"]: (row["status"], row["reason"]) for row in rows if row["version"] == _VERSION}


def sweep(jobs: Mapping[str, Callable[[], Verdict]], path: Path, seconds: float) -> None:
    """Run the cases, appending verdicts to `path`.

    No job starts after `seconds`. The caller must not have opened a device.
    """
    pending, deadline, context = list(jobs), time.monotonic() + seconds, multiprocessing.get_context("fork")

    def work(pipe: Connection) -> None:
        for name in pending:
            pipe.send(jobs[name]())

    path.parent.mkdir(parents=True, exist_ok=True)
    while pending and time.monotonic() < deadline:
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=work, args=(sender,), daemon=True)
        child.start()
        sender.close()
        while pending and time.monotonic() < deadline:
            verdict = _next_verdict(receiver)
            status, reason = verdict or ("crashed", "the process died or hung")
            row = {"version": _VERSION, "name": pending.pop(0), "status": status, "reason": reason}
            with path.open("a") as file:
                print(json.dumps(row), file=file)
            if verdict is None:
                break
        child.kill()
        child.join()


def _next_verdict(receiver: Connection) -> Verdict | None:
    try:
        return receiver.recv() if receiver.poll(_PATIENCE_SECONDS) else None
    except EOFError:
        return None

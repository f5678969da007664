"""Makes Ctrl-C prompt. Python notices it only between calls into TVM or a driver, and one may be long."""

from __future__ import annotations

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

_STATUS = 128 + signal.SIGINT
# The time that the command gets to unwind, and so to remove its partial files.
_GRACE_SECONDS = 1.5


@contextmanager
def ending_on_interrupt() -> Iterator[None]:
    """End the process after Ctrl-C, as soon as the block ends or the grace period is over."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    heard, told = socket.socketpair()
    told.setblocking(False)
    interrupted = threading.Event()

    def watch() -> None:
        with heard:
            while number := heard.recv(1):
                if number[0] == signal.SIGINT:
                    interrupted.set()
                    time.sleep(_GRACE_SECONDS)
                    _end()

    previous = signal.set_wakeup_fd(told.fileno())
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        told.shutdown(socket.SHUT_WR)
        told.close()
        while watcher.is_alive() and not interrupted.is_set():
            watcher.join(0.01)
        if interrupted.is_set():
            # An orderly exit would wait for the device, and for threads that are building pipelines.
            sys.stdout.flush()
            _end()


def _end() -> None:
    Console(stderr=True).show_cursor()
    os._exit(_STATUS)

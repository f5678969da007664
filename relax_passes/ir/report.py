"""A record of what the passes did, and of what they nearly did."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Event:
    """One rewrite at one variable. With a `reason`, the rewrite did not happen."""

    pass_name: str
    function: str
    variable: str
    rule: str
    reason: str | None = None


_events: ContextVar[list[Event] | None] = ContextVar("events", default=None)


@contextmanager
def recording() -> Iterator[list[Event]]:
    """Collects the events of every pass that this thread runs inside the block."""
    events: list[Event] = []
    token = _events.set(events)
    try:
        yield events
    finally:
        _events.reset(token)


def record(event: Event) -> None:
    events = _events.get()
    if events is not None:
        events.append(event)

"""One timed sample of an engine that has been idle while the others ran."""

from collections.abc import Callable

_MAX_CALLS = 200


def warm_sample(timed_call: Callable[[], float], warming_seconds: float) -> float:
    """The seconds of the last of several calls. Those before it wake up cores that idled between samples."""
    seconds = [timed_call()]
    while sum(seconds) < warming_seconds and len(seconds) < _MAX_CALLS:
        seconds.append(timed_call())
    return seconds[-1]

"""Data that was read from JSON."""

from typing import Any


def frozen(data: Any) -> Any:
    """JSON data with its lists as tuples."""
    return tuple(map(frozen, data)) if isinstance(data, list) else data

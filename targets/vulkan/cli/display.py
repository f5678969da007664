"""Reports go to standard output; progress and notes go to standard error."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

REPORT_VERSION = 1


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Gives a function that names the current stage: beside a spinner, or in a log as one line each."""
    console = Console(stderr=True)
    if console.is_terminal:
        with console.status("") as status:
            yield status.update
        return
    shown = set()

    def log(stage: str) -> None:
        title = stage.partition(" (")[0]
        if title not in shown:
            shown.add(title)
            note(title)

    yield log


def print_json(report: Mapping[str, Any]) -> None:
    print(json.dumps({"version": REPORT_VERSION, **report}, indent=2))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        table.add_column(header, overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    # Names from a model are text, never markup. A log has no width to wrap at.
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 1000).print(
        table
    )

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
from rich.text import Text

REPORT_VERSION = 1
# A terminal obeys these, and a model's names may hold them. Tabs and line feeds only lay text out.
_CONTROL_CHARACTERS = {
    code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) not in "\t\n"
}


def escaped(text: object) -> str:
    return str(text).translate(_CONTROL_CHARACTERS)


def print_text(text: object, end: str = "\n") -> None:
    print(escaped(text), end=end, flush=True)


def note(message: str) -> None:
    print(escaped(message), file=sys.stderr, flush=True)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Gives a function that names the current stage: beside a spinner, or in a log as one line each."""
    console = Console(stderr=True)
    if console.is_terminal:
        with console.status("") as status:
            yield lambda stage: status.update(Text(escaped(stage)))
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
        table.add_row(*map(escaped, row))
    # Names from a model are text, never markup. A log has no width to wrap at.
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 1000).print(
        table
    )

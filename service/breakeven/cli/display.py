"""Printing. Users' text is never read as markup or as a terminal's control codes."""

import json
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any


def plain(text: object) -> str:
    """Escape the unprintable characters other than newlines."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))


def say(*lines: object) -> None:
    """Print each argument on its own line, with control characters escaped."""
    print(*map(plain, lines), sep="\n")


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> None:
    """Print a table whose first `text_columns` columns are aligned left, and the rest right."""
    from rich.console import Console
    from rich.padding import Padding
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for index, header in enumerate(headers):
        table.add_column(Text(plain(header)), justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    # Whatever COLUMNS says, a file or a pipe is no terminal.
    Console(width=shutil.get_terminal_size().columns if sys.stdout.isatty() else 160).print(Padding.indent(table, 2))


@contextmanager
def progress_display() -> Iterator[Callable[[str, int, int], None]]:
    """Yield a callback that shows progress on standard error: a bar in a terminal, or else a line for each step."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=1)

        def show(step: str, done: int, total: int) -> None:
            if not console.is_terminal and step != bar.tasks[0].description:
                console.print(f"{step}...", markup=False, highlight=False)
            bar.update(task, description=step, completed=done, total=total)

        yield show

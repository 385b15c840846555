"""Printing that fits the terminal. Users' text is never read as markup or as a terminal's control codes."""

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any, TextIO

from rich.cells import cell_len, chop_cells

PIPED_WIDTH = 120
# A table's text column is squeezed no further than this, and its words are only cut if they are longer than this.
_NARROWEST_COLUMN, _LONGEST_WORD = 16, 30

# A command in a sentence, in backticks or after a colon, counts as one word, so that it can be copied.
_WORD = re.compile(r"(?<=: )breakeven [a-z]+ --.*|(?:`[^`]*`|\S)+")
# A shell word, with the option that it is the value of.
_SHELL_WORD = re.compile(r"""(?:--[\w-]+ (?!-))?(?:'[^']*'|"[^"]*"|\S)+""")


class Copyable(str):
    """A line to be pasted into a shell. It is only broken where the shell joins it again."""

    __slots__ = ()


class Unbroken(str):
    """A line that is printed as it is, however long."""

    __slots__ = ()


def command(*arguments: object) -> Copyable:
    """Build an indented command that starts this program the way it was run: `make demo` leaves it off the PATH."""
    program = [sys.executable, "-m", "breakeven"] if sys.argv[0].endswith(".py") else sys.argv[:1]
    if program == [shutil.which("breakeven")]:
        program = ["breakeven"]
    return Copyable("  " + shlex.join([*program, *map(str, arguments)]))


def width(stream: TextIO | None = None) -> int:
    """The columns of the terminal behind a stream, by default standard output."""
    with suppress(OSError, ValueError):
        return os.get_terminal_size((stream or sys.stdout).fileno()).columns or 80
    return PIPED_WIDTH


def plain(text: object) -> str:
    """Escape the unprintable characters other than newlines."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))


def wrap(text: object, columns: int) -> Iterator[str]:
    """Break text into lines of at most `columns`. A longer word, such as a path, stays whole so that it can be copied.

    >>> list(wrap("  - one two three", 12)), list(wrap(Copyable("run --name 'a b' --force"), 18))
    (['  - one two', '    three'], ["run --name 'a b' \\\\", '  --force'])
    """
    is_shell = isinstance(text, Copyable)
    ending = " \\" if is_shell else ""
    for paragraph in plain(text).split("\n"):
        if cell_len(paragraph) <= columns or isinstance(text, Unbroken):
            yield paragraph
            continue
        line = " " * (len(paragraph) - len(paragraph.lstrip()))
        indent = line + "  " * (is_shell or paragraph.lstrip().startswith("- "))
        for phrase in (_SHELL_WORD if is_shell else _WORD).findall(paragraph):
            splits = is_shell and phrase.startswith("--") and cell_len(indent + phrase + ending) > columns
            for word in phrase.split(" ", 1) if splits else [phrase]:
                if not line.strip():
                    line += word
                elif cell_len(f"{line} {word}{ending}") <= columns:
                    line += f" {word}"
                else:
                    yield line + ending
                    line = indent + word
        yield line


def say(*texts: object) -> None:
    """Print each argument from a new line, wrapped, with control characters escaped."""
    columns = width()
    for text in texts:
        print(*wrap(text, columns), sep="\n")


def height(texts: Iterable[str]) -> int:
    """Count the rows of the screen that `say` would fill."""
    columns = width()
    return sum(max(cell_len(line) - 1, 0) // columns + 1 for text in texts for line in wrap(text, columns))


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> None:
    say(*table(headers, rows, text_columns))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> Iterator[str]:
    """Yield the lines of a table whose first `text_columns` columns are aligned left, and the rest right.

    If it is too wide, its headers and text wrap. If that is not enough, it goes on below, repeating its first column.
    """
    columns = [list(map(plain, column)) for column in zip_longest(headers, *rows, fillvalue="")]
    sizes, room = _column_widths(columns, text_columns), width()
    blocks = [[0]]
    for index in range(1, len(columns)):
        if len(blocks[-1]) > 1 and sum(sizes[shown] + 2 for shown in (*blocks[-1], index)) > room:
            blocks.append([0])
        blocks[-1].append(index)
    for block in blocks:
        yield from [""] * (block is not blocks[0])
        for row in zip(*columns, strict=True):
            cells = (
                [part for line in wrap(row[i], sizes[i]) for part in chop_cells(line, sizes[i]) or [""]] for i in block
            )
            for parts in zip_longest(*cells, fillvalue=""):
                line = ""
                for index, part in zip(block, parts, strict=True):
                    padding = " " * (sizes[index] - cell_len(part))
                    line += f"  {part}{padding}" if index < text_columns else f"  {padding}{part}"
                yield line.rstrip()


def _column_widths(columns: Sequence[Sequence[str]], text_columns: int) -> list[int]:
    """Narrow the columns until the table fits, taking from the one with the most to spare. Numbers never wrap."""

    def widest(cells: Iterable[str]) -> int:
        return max([1, *(cell_len(line) for cell in cells for line in cell.split("\n"))])

    sizes, room = list(map(widest, columns)), width() - 2 * len(columns)
    least = []
    for index, (header, *cells) in enumerate(columns):
        if index < text_columns:
            longest_word = min(widest(" ".join(cells).split()), _LONGEST_WORD)
            least.append(min(sizes[index], max(_NARROWEST_COLUMN, longest_word)))
        else:
            least.append(widest([*header.split(), *cells]))
    while sum(sizes) > room and sizes != least:
        sizes[max(range(len(sizes)), key=lambda index: sizes[index] - least[index])] -= 1
    return sizes

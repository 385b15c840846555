"""`breakeven backfill` and `breakeven lists`."""

import re
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from breakeven.cli import options
from breakeven.cli.display import print_json, print_table, say
from breakeven.cli.monitoring import Log
from breakeven.cli.waiting import showing_progress
from breakeven.errors import InputError, option

app = Typer()
lists = Typer(
    help="Change and show the lists that rules read. They live in the log.", no_args_is_help=True, rich_markup_mode=None
)

ListName = Annotated[str, Argument(metavar="NAME", help="The list.")]
Values = Annotated[
    list[str] | None, Argument(metavar="[VALUE]...", help="Values, which match exactly.", show_default=False)
]
File = Annotated[str | None, Option("--file", metavar="FILE", help="A text file with one value on each line.")]
Column = Annotated[str | None, Option("--column", metavar="COL", help="Read --file as a table, and take this column.")]

_PAGE = 10_000
# A spreadsheet writes a card's number like this, having lost its last digits.
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d\d")
# A spreadsheet may save empty columns beside it.
_ONE_VALUE = re.compile(r'[,;]*(?:"(?P<quoted>(?:[^"]|"")*)"|(?P<bare>[^",;\t][^,;\t]*))?[,;]*')


@app.command()
@options.with_reading
def backfill(
    *,
    data: options.Data,
    log: Log,
    name: options.Name = None,
    version: options.Version = None,
    reading: Any,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Load earlier cases, with their outcomes, into the log's history. Safe to repeat, and while servers run."""
    with showing_progress("Loading the cases"):
        from breakeven.log.history.backfill import backfill

        result = backfill(data, name, log=log, version=version, reading=reading, registry=registry)
    if as_json:
        print_json(result)
        return
    say(
        "Loaded {cases:,} cases of {days:,.1f} days for {model}, {with_outcome:,} of them with an outcome.".format_map(
            result
        )
    )
    for remark in result["remarks"]:
        say(f"Note: {remark}.")


app.add_typer(lists, name="lists")


@lists.command(short_help="Add values to a list, and create it if need be.")
def add(
    name: ListName,
    log: Log,
    values: Values = None,
    file: File = None,
    column: Column = None,
    expires: Annotated[str | None, Option(metavar="AGE", help="How long the values stay, such as 7d.")] = None,
    registry: options.IgnoredRegistry = None,
    as_json: options.AsJson = False,
) -> None:
    """Add values to a list, and create it if need be. Servers see them at once."""
    _change(log, name, as_json, add=_values(values, file, column), expires=expires)


@lists.command()
def remove(
    name: ListName,
    log: Log,
    values: Values = None,
    file: File = None,
    column: Column = None,
    registry: options.IgnoredRegistry = None,
    as_json: options.AsJson = False,
) -> None:
    """Remove values from a list."""
    _change(log, name, as_json, remove=_values(values, file, column))


@lists.command(short_help="Print a list's values, or the size of every list.")
def show(
    log: Log,
    name: Annotated[str | None, Argument(metavar="[NAME]", help="The list.", show_default=False)] = None,
    registry: options.IgnoredRegistry = None,
    as_json: options.AsJson = False,
) -> None:
    """Print a list's values, one on each line, or without NAME the size of every list."""
    from breakeven.log.lists import list_entries, list_size, list_sizes
    from breakeven.log.storage.decision_log import DecisionLog

    with closing(DecisionLog(log)) as opened:
        if name is None and as_json:
            print_json({"lists": list_sizes(opened)})
        elif name is None:
            print_table(("list", "entries"), ((size["name"], f"{size['entries']:,}") for size in list_sizes(opened)))
        else:
            size, entries = list_size(opened, name), list_entries(opened, name, "", _PAGE)
            while entries and (page := list_entries(opened, name, entries[-1]["value"], _PAGE)):
                entries += page
            if as_json:
                print_json({**size, "values": entries})
            else:
                print("".join(f"{entry['value']}\n" for entry in entries), end="")


def _change(log: str, name: str, as_json: bool, **changes: Any) -> None:
    from breakeven.log.lists import change_list, missing_lists
    from breakeven.log.storage.decision_log import DecisionLog

    existed = Path(log).exists()
    with showing_progress("Changing the list"), closing(DecisionLog(log, create="add" in changes)) as opened:
        is_new = bool(missing_lists(opened, [name]))
        result = change_list(opened, name, **changes)
    if as_json:
        print_json(result)
        return
    say("Added {added:,} and removed {removed:,}; the list {name} now has {entries:,}.".format_map(result))
    if again := len(set(changes.get("add", ()))) - result["added"]:
        say(f"{again:,} were there already, and now expire {f'in {age}' if (age := changes['expires']) else 'never'}.")
    if is_new:
        say(f'The list {name} is new. A rule reads it as: COL in list("{name}")')
    if opened.path and not existed:
        say(f"The log {log} is new. If servers are running, check that they use this one.")


def _values(typed: list[str] | None, file: str | None, column: str | None) -> list[Any]:
    """The values that were typed, and those of the file."""
    if file is None:
        if column is not None:
            raise InputError(f"{option('column')} is for {option('file')}; give that too, or leave it out")
        return typed or []
    values = _lines(file) if column is None else _cells(file, column)
    if rounded := next((value for value in values if _ROUNDED.fullmatch(str(value))), None):
        raise InputError(
            f"{option('file', file)} holds {rounded}, a number that a spreadsheet has rounded. Save the column as text"
        )
    return [*(typed or ()), *values]


def _lines(file: str) -> list[Any]:
    """Read a file with one value on each line. Blank lines, padding and a CSV file's quotes are no part of a value."""
    try:
        lines = [line.strip() for line in Path(file).read_text(encoding="utf-8-sig").splitlines()]
    except OSError as error:
        raise InputError(f"{option('file', file)} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{option('file', file)} is not UTF-8 text. For a table, give {option('column')}") from None
    values = []
    for number, line in enumerate(lines, 1):
        if not (match := _ONE_VALUE.fullmatch(line)):
            raise InputError(
                f"line {number:,} of {file} holds more than one value. For a table, give {option('column')}; or put a "
                "value with a comma, a semicolon or a tab in double quotes"
            )
        values.append((match["bare"] or (match["quoted"] or "").replace('""', '"')).strip())
    return [value for value in values if value]


def _cells(file: str, column: str) -> list[Any]:
    from breakeven.tables import read_table

    table = read_table(file, expect=[column], unused=None, codes=[column])
    return table.strictly(table.find(column, option("column"))).drop_nulls().to_list()

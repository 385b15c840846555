"""Options that several commands share, each declared once."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option

from breakeven.registry.catalog import DEFAULT_REGISTRY

__all__ = ["DEFAULT_REGISTRY"]

Command = Callable[..., None]

RegistryOption = Annotated[
    str, Option("--registry", envvar="BREAKEVEN_REGISTRY", metavar="DIR", help="Where models are kept.")
]
Name = Annotated[str | None, Option("--name", metavar="NAME", help="The model; needed only if there are several.")]
Version = Annotated[int | None, Option("--version", min=1, metavar="N", help="By default, the live one.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Promote = Annotated[bool, Option("--promote", help="Make the new version live. A name's first version always is.")]
Target = Annotated[str, Option(metavar="COL", help="The column to predict.")]
Positive = Annotated[str | None, Option(metavar="LABEL", help="Which of two labels to flag, such as fraud.")]
Weight = Annotated[str | None, Option(metavar="COL", help="How many cases each row stands for.")]
Prevalence = Annotated[
    float | None, Option(metavar="P", help="The true share of positives, if these were oversampled.")
]
ReasonCodes = Annotated[
    str | None, Option(metavar="FILE.toml", help="[reasons.CODE] tables, each with its text and features.")
]


def _option(kind: Any, metavar: str, text: str) -> Any:
    return Annotated[kind | None, Option(metavar=metavar, help=text)]


_TERMS = {
    "cost_fp": _option(str, "COST", 'The cost of a false alarm: a number, or a formula such as "5 + 0.1*amount".'),
    "cost_fn": _option(str, "COST", "The cost of a miss."),
    "cost_tp": _option(str, "COST", "The cost of rightly flagging a positive; at first 0."),
    "cost_tn": _option(str, "COST", "The cost of rightly passing a negative; at first 0. A gain is negative."),
    "costs": _option(str, "FILE.toml", "[actions.NAME] tables of CLASS = COST, in place of the four costs."),
    "max_flag_rate": _option(float, "SHARE", "Flag at most this share of all rows."),
    "max_false_positive_rate": _option(float, "SHARE", "Flag at most this share of the negatives."),
    "min_recall": _option(float, "SHARE", "Flag at least this share of the positives."),
    "min_precision": _option(float, "SHARE", "At least this share of the flagged rows must be positive."),
    "threshold": _option(float, "CUTOFF", "Fix the cutoff by hand."),
}
_READING = {
    "sheet": _option(str, "NAME", "The sheet of an xlsx workbook."),
    "encoding": _option(str, "NAME", "The encoding of a file that is not UTF-8, such as cp1252."),
    "categorical": _option(list[str], "COL", "Read this column as categories. Repeatable."),
    "numeric": _option(list[str], "COL", "Read this column as numbers. Repeatable."),
    "decimal": _option(str, "MARK", "The decimal mark, . or , where the file leaves it open."),
    "date_order": _option(str, "ORDER", "dmy or mdy, where the file leaves it open."),
    "header_row": _option(int, "N", "The line that holds the column names."),
}


def _group(parameter: str, options: dict[str, Any], build: Callable[..., Any]) -> Callable[[Command], Command]:
    """A decorator that shows Typer the options in place of one parameter, and hands over what `build` makes."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = []
        for own in signature.parameters.values():
            own = own.replace(kind=own.KEYWORD_ONLY)
            if own.name != parameter:
                parameters.append(own)
            else:
                parameters += [own.replace(name=name, annotation=kind, default=None) for name, kind in options.items()]

        @wraps(command)
        def gathered(**arguments: Any) -> None:
            given = {name: value for name in options if (value := arguments.pop(name)) is not None}
            command(**arguments, **{parameter: build(**given)})

        gathered.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        gathered.__annotations__ = {own.name: own.annotation for own in parameters}
        return gathered

    return decorate


def _read_options(**given: Any) -> Any:
    from breakeven.tables import ReadOptions

    frozen: dict[str, Any] = {name: tuple(value) if isinstance(value, list) else value for name, value in given.items()}
    return ReadOptions(**frozen)


with_terms = _group("terms", _TERMS, dict)
with_reading = _group("reading", _READING, _read_options)

"""Options that several commands share, and the way from a declared group of options to Typer."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import MISSING
from functools import wraps
from typing import Annotated, Any, get_args, get_origin

from typer import Argument, Option
from typer.core import TyperCommand

from breakeven.options.declaration import Declared, declared, in_order
from breakeven.options.reading import ReadOptions
from breakeven.options.spec import Spec
from breakeven.options.terms import Terms
from breakeven.registry.catalog import DEFAULT_REGISTRY

__all__ = ["DEFAULT_REGISTRY"]

Command = Callable[..., None]
Given = dict[str, Any]

Data = Annotated[str, Argument(metavar="DATA", help="A CSV, TSV, Parquet, xlsx or JSON Lines file.")]
RegistryOption = Annotated[
    str, Option("--registry", envvar="BREAKEVEN_REGISTRY", metavar="DIR", help="Where models are kept.")
]
Name = Annotated[str | None, Option("--name", metavar="NAME", help="The model; needed only if there are several.")]
NewName = Annotated[str | None, Option("--name", metavar="NAME", help="By default, the file's stem.")]
Version = Annotated[int | None, Option("--version", min=1, metavar="N", help="By default, the live one.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Promote = Annotated[bool, Option("--promote", help="Make the new version live. A name's first version always is.")]
Force = Annotated[bool | None, Option("--force", help="Release it though it breaks callers or drops a control.")]


class ByTopic(TyperCommand):
    """Plain help under a heading for each topic. Typer itself groups options only in Rich's boxes."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        topics: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            general = "Arguments" if parameter.param_type_name == "argument" else "Options"
            if record := parameter.get_help_record(ctx):
                topics.setdefault(getattr(parameter, "rich_help_panel", None) or general, []).append(record)
        for topic, records in topics.items():
            with formatter.section(topic):
                formatter.write_dl(records)


def expanded(
    parameter: str, group: list[Declared], build: Any = dict, variables: str = ""
) -> Callable[[Command], Command]:
    """A decorator that shows Typer the group in place of one parameter, which gets `build` of those that are given.

    With the prefix `variables`, each is also read from the environment.
    """

    def decorate(command: Command) -> Command:
        signature, parameters = inspect.signature(command), []
        for own in signature.parameters.values():
            own = own.replace(kind=own.KEYWORD_ONLY)
            parameters += [_parameter(each, variables) for each in group] if own.name == parameter else [own]

        @wraps(command)
        def gathered(**arguments: Any) -> None:
            given = {each.name: value for each in group if (value := arguments.pop(each.name)) is not None}
            command(**arguments, **{parameter: build(**given)})

        gathered.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        gathered.__annotations__ = {own.name: own.annotation for own in parameters}
        return gathered

    return decorate


def _parameter(own: Declared, variables: str) -> inspect.Parameter:
    name, kind, option, default = own
    flag, many, kinds = "--" + name.replace("_", "-"), get_origin(kind) is tuple, get_args(kind) or (kind,)
    shown = Option(
        f"{flag}/--no-{flag[2:]}" if kind is bool else flag,
        metavar=option.metavar,
        help=option.help + " Repeatable." * many,
        rich_help_panel=option.topic,
        envvar=variables + name.upper() if variables else None,
        min=option.least,
        max=option.most,
        show_default=bool(default) and default is not MISSING and str(default),
    )
    # What may be text is read as text.
    annotation: Any = list[str] if many else str if str in kinds else kinds[0]
    empty = inspect.Parameter.empty if default is MISSING else None
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=empty, annotation=Annotated[annotation | None, shown]
    )


def with_spec(command: str) -> Callable[[Command], Command]:
    """The parameter `spec` gets the keywords of `train` or `import`, and those of `ReadOptions`."""
    own = in_order(declared(Spec, command))
    # Typer must not require what the config file may give.
    own = [each._replace(default=None) if each.default is MISSING else each for each in own]
    return expanded("spec", [*own, *declared(ReadOptions, command)])


def with_terms(*others: str, without: Collection[str] = ("max_rate", "rules")) -> Callable[[Command], Command]:
    """The parameter `terms` gets the keywords of the costs and limits, and of these others of `Spec`."""
    return expanded(
        "terms",
        [
            *(each for each in declared(Spec) if each.name in others),
            *(each for each in declared(Terms) if each.name not in without),
        ],
    )


with_reading = expanded("reading", [*declared(ReadOptions)], ReadOptions)

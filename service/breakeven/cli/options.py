"""Options that several commands share, and the conversion of declared options to Typer parameters."""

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
# A command that reads no registry still accepts the option, so that a script can pass it to every command.
IgnoredRegistry = Annotated[str | None, Option(hidden=True)]
Name = Annotated[str | None, Option("--name", metavar="NAME", help="The model; needed only if there are several.")]
NewName = Annotated[str | None, Option("--name", metavar="NAME", help="The model's name; by default the file's.")]
Version = Annotated[int | None, Option("--version", min=1, metavar="N", help="The version; by default the live one.")]
Earlier = Annotated[
    str | None, Option("--earlier", metavar="FILE", help="A table whose rows serve only as history, for windows.")
]
AsOf = Annotated[
    str | None, Option("--as-of", metavar="DATE", help="When the outcomes were read. --label-delay runs back from it.")
]
HighIsGood = Annotated[
    bool | None, Option("--high-is-good/--high-is-bad", help="The score's direction; inferred by default.")
]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Promote = Annotated[bool, Option("--promote", help="Make the new version live. A name's first version always is.")]
Force = Annotated[
    bool | None, Option("--force", help="Release despite broken callers, a dropped control or adverse impact.")
]


class ByTopic(TyperCommand):
    """A command whose plain-text help groups options by topic, which Typer itself does only in Rich's boxes."""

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
    parameter: str, group: list[Declared], build: Any = dict, env_prefix: str = ""
) -> Callable[[Command], Command]:
    """Make a decorator that replaces one parameter of a command with a group of command-line options.

    The parameter receives `build(**options)` for the options given. With `env_prefix`, each is also a variable.
    """

    def decorate(command: Command) -> Command:
        signature, parameters = inspect.signature(command), []
        for original in signature.parameters.values():
            original = original.replace(kind=original.KEYWORD_ONLY)
            parameters += (
                [_typer_parameter(field, env_prefix) for field in group] if original.name == parameter else [original]
            )

        @wraps(command)
        def gathered(**arguments: Any) -> None:
            passed = {field.name: value for field in group if (value := arguments.pop(field.name)) is not None}
            command(**arguments, **{parameter: build(**passed)})

        gathered.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        gathered.__annotations__ = {shown.name: shown.annotation for shown in parameters}
        return gathered

    return decorate


def _typer_parameter(field: Declared, env_prefix: str) -> inspect.Parameter:
    name, kind, option, default = field
    flag, many, kinds = "--" + name.replace("_", "-"), get_origin(kind) is tuple, get_args(kind) or (kind,)
    shown = Option(
        f"{flag}/--no-{flag[2:]}" if kind is bool else flag,
        metavar=option.metavar,
        help=option.help + " Repeatable." * many,
        rich_help_panel=option.topic,
        envvar=env_prefix + name.upper() if env_prefix else None,
        min=option.least,
        max=option.most,
        show_default=bool(default) and default is not MISSING and str(default),
    )
    # An option that accepts text among other types, such as a cost, is parsed as text.
    annotation: Any = list[str] if many else str if str in kinds else kinds[0]
    empty = inspect.Parameter.empty if default is MISSING else None
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=empty, annotation=Annotated[annotation | None, shown]
    )


def with_spec(command: str) -> Callable[[Command], Command]:
    """Make a decorator that adds the options of `train` or `import`, reading included, as the parameter `spec`."""
    group = in_order(declared(Spec, command))
    # Typer must not require what the config file may give.
    group = [field._replace(default=None) if field.default is MISSING else field for field in group]
    return expanded("spec", [*group, *declared(ReadOptions, command)])


def with_terms(*others: str, without: Collection[str] = ("max_rate", "rules")) -> Callable[[Command], Command]:
    """Make a decorator that adds the costs, the limits and the named `Spec` options, as the parameter `terms`."""
    from_spec = [field for field in declared(Spec) if field.name in others]
    return expanded("terms", from_spec + [term for term in declared(Terms) if term.name not in without])


with_reading = expanded("reading", [*declared(ReadOptions)], ReadOptions)

"""Declared options as the keywords of a Python function, for `help`, `inspect` and notebooks.

Editors and type checkers run nothing, so `make reference` also writes these groups out, as `keywords.py`.
"""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING
from os import PathLike
from types import GenericAlias
from typing import Any, TypeVar, get_args, get_origin

from breakeven.options.declaration import Declared, Option, declared, in_order
from breakeven.options.reading import ReadOptions
from breakeven.options.revision import DROPS, REVISABLE
from breakeven.options.spec import Spec
from breakeven.options.terms import Terms
from breakeven.options.toml import Document

F = TypeVar("F", bound=Callable[..., Any])

HEADING = "Other Parameters\n----------------"

_READING = Declared("reading", ReadOptions, Option(None, "How to read the file, where it is ambiguous."), ReadOptions())
_TERMS = in_order(declared(Terms))

GROUPS = {
    "TrainOptions": [*in_order(declared(Spec, "train")), _READING],
    "ImportOptions": [*in_order(declared(Spec, "import")), _READING],
    "PolicyOptions": [
        *_TERMS,
        *(field for field in declared(Spec) if field.name in REVISABLE),
        *(Declared(name, bool, Option(None, text), False) for name, text in DROPS.items()),
    ],
    "TermOptions": _TERMS,
    "CutoffOptions": [term for term in _TERMS if term.name not in ("max_rate", "rules")],
    "CostOptions": [term for term in _TERMS if term.name.startswith("cost")],
}

# Further types that an option accepts only from Python.
_PYTHON_ONLY: dict[str, Any] = {
    "derive": Mapping[str, str],
    "max_rate": Mapping[str, float],
    "missing": float | Sequence[str | float],
}


def accepted_type(field: Declared) -> Any:
    """Return the type that a caller may pass for an option, which is wider than the stored type."""
    kind = field.type
    if get_origin(kind) is tuple:
        kind = get_args(kind)[0] | GenericAlias(Sequence, get_args(kind)[0])
    elif field.name == "card":
        kind = str | PathLike[str] | Sequence[Mapping[str, Any]] | None
    elif kind == Document | None:
        kind = str | PathLike[str] | Mapping[str, Any] | None
    return kind | _PYTHON_ONLY[field.name] if field.name in _PYTHON_ONLY else kind


def format_type(kind: Any) -> str:
    """Format a type as source code, without module names."""
    return re.sub(r"(\w+\.)+(?=\w)", "", inspect.formatannotation(kind))


def expand_options(function: F) -> F:
    """Decorator that replaces `**options: Unpack[GROUP]` with each option, in the signature and the docstring."""
    signature = inspect.signature(function)
    *named, rest = signature.parameters.values()
    about, group = inspect.getdoc(function) or "", GROUPS[get_args(rest.annotation)[0].__name__]
    keywords = [
        rest.replace(
            name=field.name,
            kind=rest.KEYWORD_ONLY,
            annotation=accepted_type(field),
            default=rest.empty if field.default is MISSING else field.default,
        )
        for field in group
    ]
    # A parameter that the function declares itself gets the option's help, unless the docstring mentions it.
    helps = {field.name: field.option.help for field in GROUPS["TrainOptions"] if f"`{field.name}`" not in about}
    helps = {arg.name: helps[arg.name] for arg in named if arg.kind == arg.KEYWORD_ONLY and arg.name in helps}
    helps |= {field.name: field.option.help for field in group}
    expanded = signature.replace(parameters=[*named, *keywords])
    entries = (
        f"{name} : {format_type(expanded.parameters[name].annotation)}\n    {text}" for name, text in helps.items()
    )
    function.__signature__ = expanded  # type: ignore[attr-defined]
    function.__doc__ = "\n".join([about, "", HEADING, *entries])
    return function

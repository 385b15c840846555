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

_READING = Declared("reading", ReadOptions, Option(None, "What the file itself leaves open."), ReadOptions())
_TERMS = in_order(declared(Terms))

GROUPS = {
    "TrainOptions": [*in_order(declared(Spec, "train")), _READING],
    "ImportOptions": [*in_order(declared(Spec, "import")), _READING],
    "PolicyOptions": [
        *_TERMS,
        *(own for own in declared(Spec) if own.name in REVISABLE),
        *(Declared(name, bool, Option(None, text), False) for name, text in DROPS.items()),
    ],
    "TermOptions": _TERMS,
    "CutoffOptions": [own for own in _TERMS if own.name not in ("max_rate", "rules")],
    "CostOptions": [own for own in _TERMS if own.name.startswith("cost")],
}

# Forms that only Python has a way to write.
_ALSO: dict[str, Any] = {
    "derive": Mapping[str, str],
    "max_rate": Mapping[str, float],
    "missing": float | Sequence[str | float],
}


def accepted(own: Declared) -> Any:
    """The type that a caller may give, which is wider than the one that is stored."""
    kind = own.type
    if get_origin(kind) is tuple:
        kind = get_args(kind)[0] | GenericAlias(Sequence, get_args(kind)[0])
    elif kind == Document | None:
        kind = str | PathLike[str] | Mapping[str, Any] | None
    return kind | _ALSO[own.name] if own.name in _ALSO else kind


def written(kind: Any) -> str:
    """A type as source code has it, without the names of modules."""
    return re.sub(r"(\w+\.)+(?=\w)", "", inspect.formatannotation(kind))


def spelled_out(function: F) -> F:
    """Show each option in place of `**options: Unpack[GROUP]`: in the signature, and with its help in the docstring."""
    signature = inspect.signature(function)
    *named, rest = signature.parameters.values()
    about, group = inspect.getdoc(function) or "", GROUPS[get_args(rest.annotation)[0].__name__]
    keywords = [
        rest.replace(
            name=own.name,
            kind=rest.KEYWORD_ONLY,
            annotation=accepted(own),
            default=rest.empty if own.default is MISSING else own.default,
        )
        for own in group
    ]
    # A parameter that the function names for itself has an option's help, unless the docstring speaks of it.
    helps = {own.name: own.option.help for own in GROUPS["TrainOptions"] if f"`{own.name}`" not in about}
    helps = {own.name: helps[own.name] for own in named if own.kind == own.KEYWORD_ONLY and own.name in helps}
    helps |= {own.name: own.option.help for own in group}
    whole = signature.replace(parameters=[*named, *keywords])
    entries = (f"{name} : {written(whole.parameters[name].annotation)}\n    {text}" for name, text in helps.items())
    function.__signature__ = whole  # type: ignore[attr-defined]
    function.__doc__ = "\n".join([about, "", HEADING, *entries])
    return function
